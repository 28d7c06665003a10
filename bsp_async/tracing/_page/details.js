// The header's figures, and the side panel for whatever is selected.

const MOST_LISTED = 12;
const TRIGGER_WORDS = {
  edge: "an edge from ",
  "list edge": "a list edge from ",
  router: "a router of ",
  goto: "a goto from ",
  send: "a Send from ",
};

const line = (...content) => element("p", "", ...content);
const quiet = (text) => element("p", "quiet", text);
const block = (text) => element("pre", "", text);

function section(title, parts) {
  const present = parts.filter(Boolean);
  return present.length ? [element("h3", "", title), ...present] : [];
}

function link(item, text = item.node) {
  const button = element("button", "", text);
  button.addEventListener("click", () => reveal(item));
  return button;
}

function abridged(items, draw) {
  const rest = items.length - MOST_LISTED;
  return [...items.slice(0, MOST_LISTED).map(draw), rest > 0 && quiet(`and ${rest} more`)];
}

// Siblings from one fan-out have the same name, and only their payloads tell them apart.
function fullLink(task) {
  return link(task, task.payload ? `${task.node} ${task.payload.slice(0, 30)}` : task.node);
}

function queueWords({ queued, queuedFor }) {
  return `${duration(queued)} for ${queuedFor}`;
}

function failedAttempts(tasks) {
  return abridged(descending(tasks.filter((task) => errorsOf(task).length), trouble), (task) =>
    line(fullLink(task), `: ${errorsOf(task)[0].split("\n")[0].slice(0, 120)}`),
  );
}

function triggerLine([kind, node, step, id], run) {
  const source = run.byId.get(id);
  if (node === "__start__") return line(TRIGGER_WORDS[kind], "START");
  const name = source ? link(source) : element("bdi", "", node);
  return line(TRIGGER_WORDS[kind], name, ` in step ${step}`);
}

function triggerLines(task) {
  if (task.status === "not planned") return [quiet("A guess that the real plan did not bear out.")];
  if (!task.triggers.length) return [quiet("It was pending when the thread was resumed.")];
  return [
    ...task.triggers.map((trigger) => triggerLine(trigger, task.run)),
    ...task.moreTriggers.map(([node, count]) => quiet(`and ${count} more from ${node}`)),
  ];
}

function patchLines(task) {
  if (task.patch) return task.patch.map(([field, value]) => block(`${field}: ${value}`));
  if (task.writes.length) return [line(task.writes.join(", ")), quiet("Values were left out.")];
  return [task.status === "done" && quiet("It wrote nothing.")];
}

function otherTurns(task) {
  const others = (task.run.stepsOf.get(task.node) ?? []).filter((t) => t.parent !== task.parent);
  return abridged(others, (other) => {
    const causes = new Set(other.triggers.map(([, node]) => (node === "__start__" ? "START" : node)));
    const after = causes.size ? `, after ${[...causes].join(", ")}` : "";
    return line(link(other, `step ${other.parent.number}`), after);
  });
}

function taskDetails(task) {
  const step = task.parent;
  const idle = task.finished && step.last && step.last !== task;
  const where = step.type === "step" ? `Step ${step.number} \u00b7 ` : "";
  const failures = task.attempts.map((attempt) => attempt.error);
  return [
    element("h2", "", task.node),
    quiet(`${where}${statusOf(task)} \u00b7 ${duration(lengthOf(task))}`),
    task.queued && line(`Also queued ${queueWords(task)}.`),
    task.straggler && line(
      `Kept the barrier waiting for ${duration(step.lead ?? 0)} after the next task, `, fullLink(step.runnerUp), ".",
    ),
    task === step.last && !task.straggler && line("It ended last because of the queue."),
    idle && line(
      `Idle for ${duration(step.barrier - task.end)}, waiting for `,
      step.last.straggler ? fullLink(step.last) : "the queue",
      ".",
    ),
    task.critical && line("On the critical path."),
    ...section("Triggered by", triggerLines(task)),
    ...section("Also ran in", otherTurns(task)),
    ...section("Payload", [task.payload && block(task.payload)]),
    ...section("Patch", patchLines(task)),
    ...section("Asked", task.questions.map(block)),
    ...section("Error", [task.error && !failures.includes(task.error) && block(task.error)]),
    ...section("Attempts", task.attempts.flatMap((attempt) => [
      line(describeAttempt(attempt), attempt.won && task.attempts.length > 1 && " (used)"),
      attempt.error && block(attempt.error),
    ])),
    ...section("Failed attempts inside", failedAttempts(task.inside)),
    ...section("Task id", [quiet(task.id)]),
  ];
}

function stepDetails(step) {
  const { last } = step;
  return [
    element("h2", "", `Step ${step.number}`),
    quiet(`${counted(step.tasks.length, "task")} \u00b7 ${duration(lengthOf(step))}`),
    ...section("Barrier", [
      step.queued && line(`Queued ${queueWords(step)}.`),
      last?.straggler && line("Waited for ", fullLink(last), `, ${duration(step.lead ?? 0)} after the next task.`),
      last && line(`Longest idle: ${duration(step.longestWait ?? 0)}`),
      last && line(`Idle over all tasks: ${duration(step.totalWait ?? 0)}`),
      step.merged && line(`Merging: ${duration(step.merged - step.barrier)}`),
      step.merged && step.checkpoint && line(`Saving: ${duration(step.end - step.merged)}`),
    ]),
    ...section("Checkpoint", [step.checkpoint && quiet(step.checkpoint)]),
    ...section("Error", [step.error && block(step.error)]),
  ];
}

// The longest first, whether a straggler or a queue caused it.
function holdupLines(run) {
  const holdups = run.steps.flatMap((step) => [
    step.last?.straggler && [step.lead ?? 0, () =>
      line(fullLink(step.last), `: ${duration(step.lead ?? 0)} after the next task in step ${step.number}`),
    ],
    step.queued && [step.queued, () => line(link(step, "The queue"), `: ${queueWords(step)} in step ${step.number}`)],
  ]);
  return abridged(descending(holdups.filter(Boolean), ([time]) => time), ([, draw]) => draw());
}

// These add up to the figure in the header. Of a long path the longest parts are listed, in order.
function pathLines(run) {
  const parts = run.steps.flatMap((step) => step.tasks).filter((task) => task.critical).flatMap((task) => [
    ...(task.queued ? [{ task, words: ", queued", time: task.queued }] : []),
    { task, words: "", time: lengthOf(task) },
  ]);
  const rest = new Set(descending(parts, (part) => part.time).slice(MOST_LISTED));
  const restTime = [...rest].reduce((sum, part) => sum + part.time, 0);
  return [
    ...parts.filter((part) => !rest.has(part)).map(({ task, words, time }) => line(link(task), `${words}: ${duration(time)}`)),
    rest.size > 0 && quiet(`and ${rest.size} more: ${duration(restTime)}`),
  ];
}

function runDetails(run) {
  const { sequel } = run;
  return [
    element("h2", "", run.graph),
    quiet("Click a task for its triggers and its patch."),
    sequel && line("The thread went on in ", link(sequel, `run ${roots.indexOf(sequel) + 1}`), "."),
    ...section("Error", [run.error && block(run.error)]),
    ...section(sequel ? "Asked" : "Waiting for an answer to", abridged(run.questions, block)),
    ...section("Kept a barrier waiting", holdupLines(run)),
    ...section("Critical path", pathLines(run)),
    ...section("Failed attempts", failedAttempts(tasksUnder(run))),
  ];
}

function showDetails(item) {
  const draw = { task: taskDetails, step: stepDetails, run: runDetails }[item.type];
  if (!draw) return;
  document.getElementById("details").replaceChildren(...draw(item).filter(Boolean));
  while (item.parent) item = item.parent;
  showHeader(item);
}

function showHeader(run) {
  const took = lengthOf(run);
  const room = run.room ?? 0;
  const idle = run.steps.reduce((sum, step) => sum + (step.longestWait ?? 0), 0);
  const facts = [
    roots.length > 1 && `run ${roots.indexOf(run) + 1} of ${roots.length}`,
    statusOf(run),
    counted(run.steps.length, "superstep"),
    counted(run.steps.reduce((sum, step) => sum + step.tasks.length, 0), "task"),
    run.thread && `thread ${run.thread}`,
  ];
  const figures = [
    ["Run time", duration(took), "From the call to its end"],
    ["Critical path", duration(run.pathTime ?? 0), "The longest chain of tasks that triggered each other"],
    run.pathQueued && ["Of that, queued", duration(run.pathQueued), "The time that its tasks waited to run"],
    ["Idle at barriers", duration(idle), "The longest wait at each barrier, added up"],
    [
      "Lookahead could save at most",
      `${duration(room)} (${Math.round((100 * room) / (took || 1))}%)`,
      "If every task started as soon as it could be foreseen",
    ],
  ];
  document.title = `${run.graph}: timeline`;
  document.getElementById("title").replaceChildren(
    element("h1", "", run.graph),
    element("div", "", facts.filter(Boolean).join(" \u00b7 ")),
  );
  document.getElementById("figures").replaceChildren(
    ...figures.filter(Boolean).map(([name, value, title]) =>
      Object.assign(element("div", "", element("dt", "", name), element("dd", "", value)), { title }),
    ),
  );
}
