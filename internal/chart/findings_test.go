package chart_test

import (
	"testing"

	"github.com/lastcall/lastcall/internal/chart"
)

// Each rule is shown an input that breaks it, and the nearest one that does not.
func TestFindings(t *testing.T) {
	const (
		pod       = "spec.template.spec"
		container = pod + ".containers[app]"
		sleep     = "lifecycle: {preStop: {sleep: {seconds: 3}}}"
		probe     = "{httpGet: {path: /live}}"
	)
	in := func(fields string) app { return app{container: fields} }
	role := env("LASTCALL_ROLE=file:/etc/pod/role") + ", volumeMounts: "
	probing := func(port string, pairs ...string) app {
		return in(env(pairs...) + ", ports: [{name: http, containerPort: 8080}], livenessProbe: {httpGet: {port: " + port + "}}")
	}
	rolling := func(replicas, fields string) app {
		return app{spec: "replicas: " + replicas + ", strategy: {rollingUpdate: {" + fields + "}}"}
	}
	for _, tc := range []struct {
		name, want, field string
		broken, sound     app
	}{
		{"grace too short", "fail grace-period", pod + ".terminationGracePeriodSeconds",
			app{pod: "terminationGracePeriodSeconds: 26"}, app{pod: "terminationGracePeriodSeconds: 27"}},
		{"grace of zero", "fail grace-period", pod + ".terminationGracePeriodSeconds",
			app{pod: "terminationGracePeriodSeconds: 0"}, app{pod: "terminationGracePeriodSeconds: null"}},
		{"a millisecond over", "fail grace-period", pod + ".terminationGracePeriodSeconds",
			in(env("LASTCALL_BUDGET=23001ms")), in(env("LASTCALL_BUDGET=23s"))},
		{"preStop counts", "fail grace-period", pod + ".terminationGracePeriodSeconds",
			in("lifecycle: {preStop: {sleep: {seconds: 4}}}"), in(sleep)},
		{"preStop over HTTP", "unknown pre-stop", container + ".lifecycle.preStop",
			in("lifecycle: {preStop: {httpGet: {path: /wait}}}"), in("lifecycle: {postStart: {httpGet: {path: /wait}}}")},

		{"no unit", "fail setting", container + ".env[LASTCALL_BUDGET]", in(env("LASTCALL_BUDGET=20")), in(env("LASTCALL_BUDGET= 20 S "))},
		{"unquoted number", "fail setting", container + ".env[LASTCALL_DRAIN]",
			in("env: [{name: LASTCALL_DRAIN, value: 3}]"), in("env: [{name: LASTCALL_DRAIN}]")},
		{"refused timing is not summed", "fail setting", container + ".env[LASTCALL_BUDGET]",
			in(env("LASTCALL_BUDGET=9999h")), in(env("LASTCALL_BUDGET="))},
		{"address", "fail setting", container + ".env[LASTCALL_ADDR]", in(env("LASTCALL_ADDR=:99999")), in(env("LASTCALL_ADDR=:9999"))},
		{"role", "fail setting", container + ".env[LASTCALL_ROLE]", in(env("LASTCALL_ROLE=primary")), in(env("LASTCALL_ROLE=Standby"))},
		{"admin address", "fail setting", container + ".env[LASTCALL_ADMIN_ADDR]",
			in(env("LASTCALL_ADMIN_ADDR=localhost")), in(env("LASTCALL_ADMIN_ADDR=localhost:9000"))},
		{"admin token", "fail setting", container + ".env[LASTCALL_ADMIN_ADDR]", in(env("LASTCALL_ADMIN_ADDR=:8081")),
			in(`env: [{name: LASTCALL_ADMIN_ADDR, value: ":8081"}, {name: LASTCALL_ADMIN_TOKEN, valueFrom: {secretKeyRef: {name: s, key: k}}}]`)},
		{"development", "fail development", container + ".env[LASTCALL_ENV]", in(env("LASTCALL_ENV=Development")), in(env("LASTCALL_ENV=production"))},
		{"immediate", "fail immediate", container + ".env[LASTCALL_SHUTDOWN]", in(env("LASTCALL_SHUTDOWN=IMMEDIATE ")), in(env("LASTCALL_SHUTDOWN=graceful"))},

		{"no readiness", "fail no-readiness", container + ".readinessProbe", in("readinessProbe: null"), app{}},
		{"empty readiness", "fail no-readiness", container + ".readinessProbe", in("readinessProbe: {}"), in("readinessProbe: {tcpSocket: {port: 80}}")},
		{"readiness in the wrong case", "fail no-readiness", container + ".readinessProbe", in("readinessProbe: null, readinessprobe: " + probe), app{}},
		{"liveness", "fail liveness-on-ready", container + ".livenessProbe", in("livenessProbe: {httpGet: {path: /ready}}"), in("livenessProbe: " + probe)},
		{"liveness with a query", "fail liveness-on-ready", container + ".livenessProbe",
			in(`livenessProbe: {httpGet: {path: "ready?v=1"}}`), in("livenessProbe: {httpGet: {path: /already}}")},
		{"liveness by curl", "fail liveness-on-ready", container + ".livenessProbe",
			in(`livenessProbe: {exec: {command: [sh, -c, "curl -f localhost:8080/ready || exit 1"]}}`), in("livenessProbe: {exec: {command: [cat, /tmp/ready]}}")},

		{"probe on the pod", "fail misplaced", pod + ".livenessProbe", app{pod: "livenessProbe: " + probe}, in("livenessProbe: " + probe)},
		{"readiness on the pod", "fail misplaced", pod + ".readinessProbe", app{pod: "readinessProbe: " + probe}, app{}},
		{"probe on the workload", "fail misplaced", "spec.startupProbe", app{spec: "startupProbe: " + probe}, in("startupProbe: " + probe)},
		{"lifecycle on the pod", "fail misplaced", pod + ".lifecycle", app{pod: sleep}, in(sleep)},
		{"preStop without lifecycle", "fail misplaced", container + ".preStop", in("preStop: {sleep: {seconds: 3}}"), in(sleep)},
		{"grace on the container", "fail misplaced", container + ".terminationGracePeriodSeconds",
			in("terminationGracePeriodSeconds: 60"), app{pod: "terminationGracePeriodSeconds: 60"}},
		{"grace on the workload", "fail misplaced", "spec.terminationGracePeriodSeconds", app{spec: "terminationGracePeriodSeconds: 60"}, app{}},

		{"role by subPath", "fail role-subpath", container + ".volumeMounts[pod].subPath",
			in(role + "[{name: pod, mountPath: /etc/pod/role, subPath: role}]"), in(role + "[{name: pod, mountPath: /etc/pod}]")},
		{"role's folder by subPathExpr", "fail role-subpath", container + ".volumeMounts[pod].subPathExpr",
			in(role + "[{name: pod, mountPath: /etc/pod/, subPathExpr: x}]"), in(role + "[{name: pod, mountPath: /etc/po, subPathExpr: x}, {name: etc, mountPath: /etc}]")},
		{"innermost mount", "fail role-subpath", container + ".volumeMounts[b].subPath",
			in(role + "[{name: a, mountPath: /etc}, {name: b, mountPath: /etc/pod, subPath: x}]"),
			in(role + "[{name: a, mountPath: /etc, subPath: x}, {name: b, mountPath: /etc/pod}]")},
		{"relative role file", "fail role-subpath", container + ".volumeMounts[a].subPath",
			in(env("LASTCALL_ROLE=file:role") + ", workingDir: /app, volumeMounts: [{name: a, mountPath: /app/role, subPath: x}]"),
			in(env("LASTCALL_ROLE=active") + ", workingDir: /app, volumeMounts: [{name: a, mountPath: /app/role, subPath: x}]")},

		{"role under no mount", "warn role-unmounted", container + ".env[LASTCALL_ROLE]",
			in(role + "[{name: pod, mountPath: /etc/po}]"), in(role + "[{name: pod, mountPath: /etc}]")},
		{"swapped letters", "warn misspelt", container + ".env[LASTCALL_BUGDET]", in(env("LASTCALL_BUGDET=5s")),
			in(env("LASTCALL_PORT=1", "LASTCALL_SERVICE_HOST=a", "LASTCALL_SERVICE_PORT=1", "LASTCALL_PORT_80_TCP=a", "LASTCALL_STORE=a"))},
		{"lower case", "warn misspelt", container + ".env[LASTCALL_loglevel]", in(env("LASTCALL_loglevel=warn")), in(env("LASTCALL_LOG_LEVEL=warn"))},
		{"no such setting", "warn misspelt", container + ".env[LASTCALL_TIMEOUT]", in(env("LASTCALL_TIMEOUT=5s")), in(env("TIMEOUT=5s"))},
		{"one run in a Deployment", "fail one-off", container + ".env[LASTCALL_RUN]", in(env("LASTCALL_RUN=report")), in(env("LASTCALL_RUN="))},
		{"probe with the address off", "warn probe-address", container + ".livenessProbe.httpGet.port", probing("8080", "LASTCALL_ADDR=off"),
			probing("8081", "LASTCALL_ADDR=off", "LASTCALL_DRAIN=0s", "LASTCALL_ADMIN_ADDR=:8081", "LASTCALL_ADMIN_TOKEN=t")},
		{"no readiness with the address off", "warn no-readiness", container + ".readinessProbe",
			in(env("LASTCALL_ADDR=off") + ", readinessProbe: null"), in(env("LASTCALL_ADDR=off"))},
		{"readiness on /live", "warn readiness-on-live", container + ".readinessProbe", in("readinessProbe: " + probe), in("startupProbe: " + probe)},
		{"probe of loopback", "warn probe-address", container + ".env[LASTCALL_ADDR]",
			probing("8080", "LASTCALL_ADDR=localhost:8080"), probing("8080", "LASTCALL_ADDR=0.0.0.0:8080")},
		{"probe of another port", "warn probe-address", container + ".livenessProbe.httpGet.port",
			probing("http", "LASTCALL_ADDR=:9000"), probing("http", "LASTCALL_ADDR=:8080")},
		{"probe of the admin port", "warn probe-address", container + ".livenessProbe.httpGet.port", probing("8081", "LASTCALL_ADDR=:8080"),
			probing("8081", "LASTCALL_ADDR=127.0.0.1:8080", "LASTCALL_ADMIN_ADDR=:8081", "LASTCALL_ADMIN_TOKEN=t")},

		{"no drain", "warn no-drain", container + ".env[LASTCALL_DRAIN]", in(env("LASTCALL_DRAIN=0s")), in(env("LASTCALL_DRAIN=0s") + ", " + sleep)},
		{"shell", "warn shell", container + ".command", in("command: [sh, -c], args: [/app]"), in("command: [sh, -c], args: [exec /app]")},
		{"shell in args", "warn shell", container + ".args", in("args: [sh, -c, /app]"), in("args: [--shell, sh]")},

		{"Recreate", "warn strategy", "spec.strategy.type", app{spec: "strategy: {type: Recreate}"}, app{spec: "replicas: 0, strategy: {type: Recreate}"}},
		{"all unavailable", "warn strategy", "spec.strategy.rollingUpdate.maxUnavailable", rolling("2", "maxUnavailable: 2"), rolling("3", "maxUnavailable: 2")},
		{"a share rounds down", "warn strategy", "spec.strategy.rollingUpdate.maxUnavailable", rolling("2", "maxUnavailable: 100%"), rolling("2", "maxUnavailable: 99%")},
		{"a surge rounds up", "warn strategy", "spec.strategy.rollingUpdate.maxUnavailable", rolling("1", "maxSurge: 0"), rolling("1", "maxSurge: 1%")},
		{"lone StatefulSet", "warn strategy", "spec.replicas", app{kind: "StatefulSet"}, app{kind: "StatefulSet", spec: "updateStrategy: {type: OnDelete}"}},
		{"StatefulSet", "warn strategy", "spec.updateStrategy.rollingUpdate.maxUnavailable",
			app{kind: "StatefulSet", spec: "replicas: 2, updateStrategy: {rollingUpdate: {maxUnavailable: 2}}"},
			app{kind: "StatefulSet", spec: "replicas: 2, updateStrategy: {rollingUpdate: {maxUnavailable: 2, partition: 1}}"}},
		{"DaemonSet", "warn strategy", "spec.updateStrategy.rollingUpdate.maxUnavailable",
			app{kind: "DaemonSet", spec: "updateStrategy: {rollingUpdate: {maxUnavailable: 100%}}"}, app{kind: "DaemonSet"}},
		{"canary", "warn strategy", "spec.strategy.canary.maxUnavailable",
			app{kind: "Rollout", spec: "strategy: {canary: {maxUnavailable: 1}}"}, app{kind: "Rollout", spec: "strategy: {canary: {}}"}},
		{"blue-green", "warn strategy", "spec.strategy.blueGreen.maxUnavailable",
			app{kind: "Rollout", spec: "strategy: {blueGreen: {maxUnavailable: 100%}}"}, app{kind: "Rollout", spec: "strategy: {blueGreen: {activeService: web}}"}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			r := check(t, tc.broken.String(), chart.Options{})
			expect(t, r, tc.want)
			if got := r.Workloads[0].Findings[0].Field; got != tc.field {
				t.Errorf("field %s, want %s", got, tc.field)
			}
			expect(t, check(t, tc.sound.String(), chart.Options{}))
		})
	}
}

func TestEveryRefusedSettingIsReportedAndTheRestIsStillChecked(t *testing.T) {
	a := app{container: env("LASTCALL_DRAIN=x", "LASTCALL_ROLE=x", "LASTCALL_ADDR=x", "LASTCALL_BUDGET=1m")}
	expect(t, check(t, a.String(), chart.Options{}), "fail setting", "fail setting", "fail setting", "fail grace-period")
}

func TestUser(t *testing.T) {
	as := func(id string) string { return "securityContext: {runAsUser: " + id + "}" }
	for want, apps := range map[string][]app{
		"":             {{pod: as("1000")}, {container: as("1000")}, {pod: as("0"), container: as("1000")}},
		"fail user":    {{pod: as("1001")}, {pod: as("1000"), container: as("0")}},
		"unknown user": {{}, {pod: "securityContext: {runAsNonRoot: true}"}},
	} {
		for _, a := range apps {
			expect(t, check(t, a.String(), chart.Options{RuntimeUser: new(int64(1000))}), list(want)...)
			expect(t, check(t, a.String(), chart.Options{}))
		}
	}
}

func TestAnAutoscalerSetsTheLeastReplicas(t *testing.T) {
	hpa := func(target, least string) string {
		return "---\n{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: h}, spec: {minReplicas: " +
			least + ", scaleTargetRef: {kind: Deployment, name: " + target + "}}}"
	}
	const strategy = "strategy: {rollingUpdate: {maxUnavailable: 1}}"
	expect(t, check(t, app{spec: strategy}.String()+hpa("web", "2"), chart.Options{}))
	expect(t, check(t, app{spec: strategy}.String()+hpa("other", "2"), chart.Options{}), "warn strategy")
	expect(t, check(t, app{spec: "replicas: 5, " + strategy}.String()+hpa("web", "1"), chart.Options{}), "warn strategy")
}

func TestACronJobIsCheckedIfItRunsATask(t *testing.T) {
	cronJob := func(grace, container string) string {
		return "---\n{apiVersion: batch/v1, kind: CronJob, metadata: {name: report}, spec: {jobTemplate: {spec: {template: {spec: " +
			"{restartPolicy: Never, terminationGracePeriodSeconds: " + grace + ", containers: [{name: app, " + container + "}]}}}}}}\n"
	}
	run := env("LASTCALL_RUN=report")
	for manifest, want := range map[string]string{
		cronJob("24", run): "", // with no drain wait, and no readiness probe
		cronJob("23", run): "fail grace-period",
		cronJob("30", "env: [{name: LASTCALL_RUN, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]"): "",
		cronJob("30", run+", livenessProbe: {httpGet: {path: /live, port: 8080}}"):                      "fail one-off",
		cronJob("1", env("LASTCALL_STORE=a")) + app{}.String():                                          "",
		cronJob("30", env("LASTCALL_RNU=report")):                                                       "fail misspelt",
		cronJob("30", env("LASTCAL_RUN=report")) + app{container: env("LASTCALL_SERVICE=x")}.String():   "fail misspelt",
		cronJob("1", env("LASTCALL_STORR=a")):                                                           "warn misspelt",
		app{kind: "Job", container: run}.String():                                                       "",
	} {
		expect(t, check(t, manifest, chart.Options{}), list(want)...)
	}
}
