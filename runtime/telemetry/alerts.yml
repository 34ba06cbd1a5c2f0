# Prometheus rules for services built on lastcall. A service is all the pods with
# one namespace and service_name, whatever their release or role.
groups:
  - name: lastcall-tasks
    interval: 30s
    rules:
      # Each of these three reads its own last value, so that it outlives the pod
      # that reported it. It is forgotten an hour after the task is gone.
      - record: task:lastcall_last_success:max
        expr: |
          max by (namespace, service_name, task) (
            lastcall_task_last_success_timestamp_seconds or last_over_time(task:lastcall_last_success:max[1h])
          ) and on (namespace, service_name, task) last_over_time(lastcall_task_paused[1h])
      - record: task:lastcall_last_failure:max
        expr: |
          max by (namespace, service_name, task) (
            lastcall_task_last_failure_timestamp_seconds or last_over_time(task:lastcall_last_failure:max[1h])
          ) and on (namespace, service_name, task) last_over_time(lastcall_task_paused[1h])
      # The latest slot that an active pod announced, and that is a quarter of an
      # hour old. Only an announcement in the two minutes before the slot counts,
      # so a pause or a new schedule withdraws it.
      - record: task:lastcall_last_due:max
        expr: |
          max by (namespace, service_name, task) (
            (lastcall_task_next_run_timestamp_seconds offset 15m < time() - 13 * 60)
            or last_over_time(task:lastcall_last_due:max[1h])
          ) and on (namespace, service_name, task) last_over_time(lastcall_task_paused[1h])

      # A slot has had no success since, on any pod, unless its run is still going
      # and none has failed. The minute allows for clocks that differ.
      - alert: LastcallTaskNotSucceeding
        expr: |
          (
            time() - task:lastcall_last_due:max
            unless task:lastcall_last_success:max >= task:lastcall_last_due:max - 60
          )
          unless (
            max by (namespace, service_name, task) (lastcall_task_running_since_timestamp_seconds) >= task:lastcall_last_due:max - 60
            unless (task:lastcall_last_failure:max unless task:lastcall_last_success:max > task:lastcall_last_failure:max)
          )
          and max by (namespace, service_name, task) (last_over_time(lastcall_task_paused[5m])) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service_name }}: task {{ $labels.task }} was due, and has not succeeded since"

      - alert: LastcallOtherTasksNotSucceeding
        expr: max by (namespace, service_name) (lastcall_other_tasks_troubled) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service_name }}: tasks without a label of their own are failing or overrunning; the status page names them"

      - alert: LastcallActionsStranded
        expr: max by (namespace, service_name, kind) (lastcall_actions_stranded) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service_name }}: operations of the kind {{ $labels.kind }} wait for an active release that knows it"

      - alert: LastcallNoActiveReplica
        expr: max by (namespace, service_name) (lastcall_role{role="active"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service_name }}: every pod is standby, so no task or action runs"

      - alert: LastcallStoreUnreachable
        expr: max by (namespace, service_name) (lastcall_store_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service_name }}: no pod reaches the store, so no task or action runs"

  # The kube_ series are those of kube-state-metrics.
  - name: lastcall-exits
    interval: 30s
    rules:
      - record: pod:lastcall_info:recent
        expr: max by (namespace, pod, container, service_name) (last_over_time(lastcall_info[1h]))

      # Either the pod said so before it went, or it was restarted after the exit.
      - alert: LastcallExitIncomplete
        expr: |
          max by (namespace, pod, service_name) (max_over_time(lastcall_unfinished[15m])) > 0
          or max by (namespace, pod, service_name) (
            pod:lastcall_info:recent
            and on (namespace, pod, container) kube_pod_container_status_last_terminated_exitcode == 1
            and on (namespace, pod, container) increase(kube_pod_container_status_restarts_total[15m]) > 0
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service_name }}: pod {{ $labels.pod }} left work unfinished (exit 1); its last log line says what"

      # Of a deleted pod, kube-state-metrics tells only that the code was not 0.
      - alert: LastcallExitError
        expr: |
          max by (namespace, pod, service_name) (
            pod:lastcall_info:recent
            and on (namespace, pod, container) max_over_time(kube_pod_container_status_terminated_reason{reason!="Completed"}[10m]) == 1
          ) unless on (namespace, pod) ALERTS{alertname="LastcallExitIncomplete"}
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service_name }}: pod {{ $labels.pod }} exited with a code other than 0; see its last log line"
