// The page asks for status and draws it. Text reaches the document only as text
// nodes, and times are reckoned from the service's clock, not the browser's.

const pageSize = 50;
const stripLength = 20;
const operationStates = ["pending", "running", "succeeded", "failed", "cancelled"];
const $ = (selector, within = document) => within.querySelector(selector);
const count = (n) => n.toLocaleString("en");
const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
const joined = (...parts) => parts.filter(Boolean).join(" · ");
const address = (path, query) => new URL(`${path}?${new URLSearchParams(query)}`, location.origin + location.pathname);

const saved = new URLSearchParams(location.hash.slice(1));
const view = { q: saved.get("q") ?? "", state: saved.get("state") ?? "", offset: 0 };
if (![...$("#states").children].some((b) => b.dataset.state === view.state)) view.state = "";

let status; // the last that came
const until = (time) => (Date.parse(time) - Date.parse(status.now)) / 1000;
const age = (time) => span(-until(time));

function span(seconds) {
  const s = Math.max(0, seconds);
  if (s < 1) return `${Math.floor(s * 1000)}ms`;
  if (s < 10) return `${s.toFixed(1)}s`;
  const parts = [[s / 86400, "d"], [s / 3600 % 24, "h"], [s / 60 % 60, "m"], [s % 60, "s"]];
  const first = parts.findIndex(([n]) => n >= 1);
  return parts.slice(first, first + 2).map(([n, unit]) => Math.floor(n) + unit).join(" ");
}

function el(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

function toned(node, tone) {
  node.dataset.is = tone;
  return node;
}

// put and fill leave alone what has not changed, so that a selection or a tooltip survives.
function put(node, text) {
  if (node.textContent !== text) node.textContent = text;
  return node;
}

function fill(parent, nodes) {
  nodes.forEach((node, i) => {
    const old = parent.children[i];
    if (!old) parent.append(node);
    else if (!old.isEqualNode(node)) old.replaceWith(node);
  });
  while (parent.children.length > nodes.length) parent.lastChild.remove();
}

function banner(node, text) {
  put(node, text).hidden = !text;
}

function drawList(parent, list, draw, empty) {
  const rest = list.total - list.items.length;
  const note = rest ? `and ${count(rest)} more` : !list.total && empty;
  fill(parent, [...list.items.map(draw), ...(note ? [el("li", "quiet", note)] : [])]);
}

function activity(a) {
  const [kind, ...name] = a.component.split(" ");
  const times = a.count > 1 && el("span", "quiet", ` ×${count(a.count)}`);
  return el("li", "", el("span", "", el("span", "quiet", `${kind} `), el("b", "", name.join(" ")), times), el("span", "quiet age", age(a.since)));
}

function unfinished(u) {
  const what = el("span", "", el("b", "", u.component), `: ${u.reason}`);
  return el("li", "", what, el("span", "quiet", u.count > 1 && `×${count(u.count)}`), u.where && el("code", "", u.where));
}

function drawShutdown(s) {
  $("#shutdown").hidden = !s;
  if (!s) return;
  const [end, why] = {
    notice: [s.drain_end, "Readiness is withdrawn, and no new run starts."],
    drain: [s.drain_end, "Serving as usual while balancers notice that the service is not ready."],
    listeners: [s.budget_end, "The listeners are closed. Waiting for accepted requests:"],
    workers: [s.budget_end, "Background work is told to stop. Waiting for:"],
    close: [s.exit_by, "Closing resources. Waiting for:"],
  }[status.stage];
  put($("#cause"), `after ${s.cause}`);
  put($("#exit"), `exits within ${span(until(s.exit_by))}`);
  put($("#why"), why);
  for (const item of $("#stages").children) {
    const began = s.entered[item.dataset.stage], ended = s.entered[item.nextElementSibling?.dataset.stage];
    const current = began && !ended, used = current ? until(began) / (until(began) - until(end)) : 1;
    item.classList.toggle("done", Boolean(ended));
    item.ariaCurrent = current ? "step" : null;
    item.style.setProperty("--used", `${100 * Math.min(1, used || 0)}%`);
    put($("span", item), current ? `${span(until(end))} left` : ended ? span(until(ended) - until(began)) : "");
  }
  drawList($("#awaited"), s.waiting_for, activity);
}

function drawStrip(strip, task) {
  const present = task.running_since ? [{ outcome: "running", started: task.running_since, replica: task.running_on }] : [];
  const runs = [...task.recent, ...present].slice(-stripLength);
  const longest = Math.max(0.001, ...runs.map((run) => run.seconds ?? 0));
  const bars = runs.map((run) => {
    const bar = toned(el("i"), run.outcome);
    bar.style.setProperty("--share", (run.seconds ?? longest) / longest);
    bar.title = joined(run.outcome.replace("_", " "), new Date(run.started).toLocaleString(), run.seconds >= 0 && span(run.seconds), run.replica);
    return bar;
  });
  fill(strip, [...Array.from({ length: stripLength - bars.length }, () => el("i")), ...bars]);
  strip.ariaLabel = `${task.recent.filter((run) => run.outcome === "succeeded").length} of the last ${plural(task.recent.length, "run")} succeeded`;
}

function drawTask(row, task) {
  const paused = task.state === "paused", ready = status.stage === "ready";
  const standby = status.role !== "active" && !task.every_replica;
  toned(row, task.state);
  put($(".name", row), task.name);
  put($(".schedule", row), joined(task.schedule, task.every_replica && "every replica"));
  drawStrip($(".strip", row), task);
  put($(".counts", row), joined(
    plural(task.runs, "run") + (status.store?.fleet && !task.every_replica ? " here" : ""),
    task.failures && `${count(task.failures)} failed`, task.skipped && `${count(task.skipped)} skipped`));

  const slot = task.next ? `in ${span(until(task.next))}` : paused ? "paused" : standby ? "standby" : "–";
  put($(".slot", row), slot).title = task.next ? new Date(task.next).toLocaleString() : "";
  put($(".state", row), task.running_since ? `${task.state === "overrunning" ? task.state : "running"} ${age(task.running_since)}`
    : task.last_success ? `last ok ${age(task.last_success)} ago` : task.state === "failing" ? "no success yet" : "");

  // With a store, a standby process passes the request to the active release.
  Object.assign($(".run", row), { disabled: !ready || Boolean(task.running_since) || (standby && !status.store), ariaLabel: `Run now: ${task.name}` });
  const hold = paused ? "Resume" : "Pause";
  Object.assign(put($(".hold", row), hold), { disabled: Boolean(status.shutdown), ariaLabel: `${hold}: ${task.name}` });
  $(".error", row).hidden = !task.last_failure;
  put($(".error code", row), task.last_error ?? "");
  put($(".ago", row), task.last_failure ? `failed ${age(task.last_failure)} ago` : "");
}

const rows = new Map(); // by task name
let aiming = false; // the pointer is on a row's controls

function rowOf(name) {
  if (!rows.has(name)) {
    const row = $("#row").content.firstElementChild.cloneNode(true);
    $(".run", row).onclick = () => control("run", name, "Asked for a run of");
    $(".hold", row).onclick = () => (row.dataset.is === "paused" ? control("resume", name, "Resumed") : control("pause", name, "Paused"));
    rows.set(name, row);
  }
  return rows.get(name);
}

function drawTasks(page, viewChanged) {
  put($("#scope"), status.store?.fleet ? "across the fleet" : "in this process");
  for (const button of $("#states").children) {
    const { state } = button.dataset, n = state ? page.states[state] : page.total;
    put($("b", toned(button, n ? state : "")), count(n));
    button.ariaPressed = state === view.state;
  }

  // Rows keep their places while the pointer is on a control, or a click could reach another task.
  const list = $("#rows"), held = !viewChanged && aiming;
  const focused = document.activeElement, names = new Set(page.items.map((task) => task.name));
  for (const [name, row] of rows) {
    if (!held && !names.has(name)) {
      row.remove();
      rows.delete(name);
    }
  }
  page.items.forEach((task, i) => {
    const row = rowOf(task.name);
    drawTask(row, task);
    if (!held && list.children[i] !== row) list.insertBefore(row, list.children[i] ?? null);
  });
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });

  banner($("#none"), list.children.length ? "" : page.total ? "No task matches." : "This service has no tasks.");
  $("#pager").hidden = page.matched <= pageSize;
  put($("#range"), `${count(page.offset + 1)}–${count(page.offset + page.items.length)} of ${count(page.matched)}`);
  $("#previous").disabled = page.offset === 0;
  $("#next").disabled = page.offset + pageSize >= page.matched;
}

function drawActions(actions) {
  $("#actions").hidden = !actions;
  if (!actions) return;
  const pill = (state, text) => toned(el("span", "pill", text), state);
  drawList($("#kinds"), actions.kinds, (k) => el("li", "", el("b", "", k.kind), el("span"),
    el("div", "pills", ...operationStates.map((state) => k[state] && pill(state, `${count(k[state])} ${state}`))),
    !k.known && el("small", "warning", "The active release does not know this kind.")), "None has been submitted.");
  $("#latest").hidden = !actions.latest.total;
  drawList($("#operations"), actions.latest, (op) => el("li", "",
    el("span", "", el("b", "", op.kind), el("span", "quiet age", ` ${age(op.created)} ago`)), pill(op.state, op.state),
    el("code", "quiet id", op.id),
    op.state === "running" && op.progress.total && Object.assign(el("progress"), { max: op.progress.total, value: op.progress.done }),
    op.state !== "succeeded" && op.error && el("code", "warning", op.error)));
}

function drawStage(tone, text) {
  put(toned($("#stage"), tone), text);
  document.title = joined(status?.service ?? "lastcall", text);
}

function draw(viewChanged) {
  put($("#service"), status.service);
  drawStage(status.shutdown ? "stopping" : status.stage, status.shutdown ? "shutting down" : status.stage);
  put(toned($("#role"), status.role), status.role);
  put($("#release"), status.release);
  put($("#uptime"), age(status.started));
  banner($("#store"), status.store?.error ? `The store is not answering, so this is only what this process knows: ${status.store.error}` : "");
  drawShutdown(status.shutdown);
  $("#faults").hidden = !status.unfinished.total;
  drawList($("#unfinished"), status.unfinished, unfinished);
  drawTasks(status.tasks, viewChanged);
  drawList($("#flight"), status.in_flight, activity, "Nothing is running.");
  drawActions(status.actions);
  $("main").hidden = $("#facts").hidden = false;
}

function drawTrouble(error) {
  const starting = error.message === "starting", gone = !error.answered && status?.shutdown;
  drawStage(starting ? "starting" : gone ? "" : "failed", starting ? "starting" : gone ? "stopped" : "no answer");
  const what = starting ? "The service is starting." : gone ? "The service has stopped." : `The service is not answering (${error.message}).`;
  banner($("#lost"), what + (status ? ` This is how it was at ${new Date(status.now).toLocaleTimeString()}.` : ""));
}

async function call(path, query, method) {
  const response = await fetch(address(path, query), { method, signal: AbortSignal.timeout(10_000) });
  if (!response.ok) throw Object.assign(new Error((await response.text()).trim()), { answered: true });
  return response;
}

let timer, latest = 0, drawn;

async function refresh() {
  clearTimeout(timer);
  const turn = ++latest;
  const result = await call("status", { ...view, limit: pageSize }).then((r) => r.json()).catch((error) => error);
  if (turn !== latest) return;
  const failed = result instanceof Error;
  if (!document.hidden) timer = setTimeout(refresh, !failed && result.shutdown ? 250 : 1000);
  $("main").classList.toggle("stale", failed);
  if (failed) return drawTrouble(result);
  if (view.offset && view.offset >= result.tasks.matched) return show({ offset: Math.max(0, Math.ceil(result.tasks.matched / pageSize) - 1) * pageSize });
  status = result;
  banner($("#lost"), "");
  draw(drawn !== JSON.stringify(view));
  drawn = JSON.stringify(view);
}

function show(change) {
  Object.assign(view, { offset: 0 }, change);
  const kept = new URLSearchParams(["q", "state"].filter((key) => view[key]).map((key) => [key, view[key]]));
  location.replace(`#${kept.size ? kept : "all"}`);
  refresh();
}

let toastTimer;

async function control(verb, task, done) {
  const [tone, text] = await call(verb, { task }, "POST").then(() => ["", `${done} ${task}`], (error) => ["failed", error.message]);
  banner(toned($("#toast"), tone), text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => banner($("#toast"), ""), tone ? 8000 : 3000);
  refresh();
}

function turnPage(by) {
  show({ offset: Math.max(0, view.offset + by * pageSize) });
  $("#tasks").scrollIntoView();
}

$("#filter").value = view.q;
$("#filter").oninput = (event) => show({ q: event.target.value });
for (const button of $("#states").children) button.onclick = () => show({ state: button.dataset.state });
$("#previous").onclick = () => turnPage(-1);
$("#next").onclick = () => turnPage(1);
document.onpointerover = (event) => (aiming = Boolean(event.target.closest(".controls")));
document.onpointerout = () => (aiming = false);
document.onvisibilitychange = refresh;
refresh();
