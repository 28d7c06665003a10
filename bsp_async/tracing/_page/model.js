// The recorded runs as a tree of items, and the rows of that tree which are open.

const data = JSON.parse(document.getElementById("data").textContent);
const FEW_TASKS = 40; // a wider step shows only its notable tasks until it is asked for all
const NOTABLE_TASKS = 20;
const FEW_RUNS = 10;
const LISTS = {
  run: ["steps", "unplanned", "questions"],
  task: ["attempts", "triggers", "moreTriggers", "writes", "questions", "queueSpans"],
};
const MARKS = { retry: "retried", hedge: "hedged", handler: "handled" };
const ORDERS = {
  slowest: (task) => lengthOf(task),
  last: (task) => task.end,
  queued: (task) => task.queued ?? 0,
  attempts: (task) => [task, ...task.inside].reduce((sum, t) => sum + t.attempts.slice(1).length, 0),
};

function adopt(item, type, parent) {
  for (const name of LISTS[type] ?? []) item[name] ??= [];
  return Object.assign(item, { type, parent, isOpen: true, children: [] });
}

function linkRun(run, parent) {
  adopt(run, "run", parent);
  run.byId = new Map();
  run.stepsOf = new Map(); // for each node, its first task in each step
  for (const step of run.steps) {
    run.children.push(adopt(step, "step", run));
    for (const task of step.tasks) {
      step.children.push(linkTask(task, step, run));
      if (!run.stepsOf.has(task.node)) run.stepsOf.set(task.node, []);
      const firsts = run.stepsOf.get(task.node);
      if (firsts.at(-1)?.parent !== step) firsts.push(task);
      task.turn = firsts.length;
    }
    [step.last, step.runnerUp] = [step.lastId, step.runnerUpId].map((id) => run.byId.get(id));
  }
  if (run.unplanned.length) {
    const group = adopt({ start: run.start, end: run.end }, "unplanned", run);
    group.children = run.unplanned.map((task) => linkTask(task, group, run));
    run.children.push(group);
  }
  return run;
}

function linkTask(task, parent, run) {
  adopt(task, "task", parent);
  task.run = run;
  run.byId.set(task.id, task);
  task.children = task.attempts.flatMap((a) => a.runs ?? []).map((inner) => linkRun(inner, task));
  task.inside = task.children.flatMap(tasksUnder);
  task.isOpen = (parent.tasks?.length ?? Infinity) <= FEW_TASKS;
  return task;
}

function tasksUnder(run) {
  return run.steps.flatMap((step) => step.tasks).flatMap((task) => [task, ...task.inside]);
}

const roots = data.runs.map((run) => linkRun(run, null));
const newest = roots.at(-1);
const laterRuns = new Map(); // by graph and thread
for (const run of [...roots].reverse()) {
  const key = JSON.stringify([run.graph, run.thread]);
  run.isOpen = roots.length <= FEW_RUNS || run === newest;
  if (run.thread && run.status !== "done") run.sequel = laterRuns.get(key);
  if (run.steps.length) laterRuns.set(key, run);
}

function statusOf(item) {
  const status = item.status.replace("interrupted", "paused");
  return item.sequel ? `${status}, then continued` : status;
}

function marksOf(tasks) {
  const kinds = new Set(tasks.flatMap((task) => task.attempts.map((attempt) => attempt.kind)));
  return Object.keys(MARKS).filter((kind) => kinds.has(kind)).map((kind) => MARKS[kind]);
}

// Its own errors and those of its attempts, whether or not a later attempt mended them.
function errorsOf(item) {
  return [item, ...(item.attempts ?? [])].map((part) => part.error).filter(Boolean);
}

function badgesOf(task) {
  return [
    task.straggler && "straggler",
    task.status !== "done" && statusOf(task),
    ...marksOf([task]),
    ...marksOf(task.inside).map((mark) => `${mark} inside`),
    task === task.parent.last && !task.straggler && "last in queue",
    task.attempts.some((a) => a.early && !a.discarded) && "early",
    task.turn > 1 && "again",
  ].filter(Boolean);
}

// A task's leaves out its time in a queue.
function lengthOf(item) {
  return item.type === "task" ? (item.work ?? 0) : item.end - item.start;
}

function descending(tasks, measure) {
  const measured = tasks.map((task) => [measure(task), task]);
  return measured.sort((a, b) => b[0] - a[0]).map(([, task]) => task);
}

function endedTheRun(task) {
  return task.status === "failed" || task.status === "interrupted";
}

function trouble(task) {
  if (endedTheRun(task)) return 2;
  return errorsOf(task).length || marksOf([task, ...task.inside]).length ? 1 : 0;
}

// Half the places are kept for the slowest, so that neither kind can crowd the other out.
function notable(tasks) {
  const slowest = descending(tasks, lengthOf);
  const chosen = new Set([
    ...tasks.filter((task) => task === task.parent.last || task.critical),
    ...slowest.slice(0, NOTABLE_TASKS / 2),
    ...descending(slowest, trouble),
  ]);
  const place = (task) => (endedTheRun(task) ? 2 : task === task.parent.last ? 1 : 0);
  return descending(descending([...chosen].slice(0, NOTABLE_TASKS), lengthOf), place);
}

function matches(item, filter) {
  const errors = errorsOf(item);
  const words = [errors.length && "failed", item.critical && "critical"];
  if (item.type === "task") {
    words.push(...badgesOf(item), item.queued && "queued");
    words.push(...item.attempts.map((attempt) => attempt.kind).filter((kind) => kind in MARKS));
  }
  return (
    [item.node, item.payload, ...errors].some((text) => text?.toLowerCase().includes(filter)) ||
    (filter.length > 2 && words.some((word) => word && word.startsWith(filter)))
  );
}

// A lone run, at the top or inside a task, needs no row of its own.
function childrenOf(item) {
  const { children } = item;
  return children.length === 1 && children[0].type === "run" ? children[0].children : children;
}

function visibleRows(filter, order) {
  const rows = [];
  function walk(item, depth) {
    const place = rows.push({ item, depth });
    let children = childrenOf(item);
    const areTasks = children[0]?.type === "task";
    const isCut = areTasks && children.length > FEW_TASKS && !item.showsAll && !filter;
    if (areTasks && order) children = descending(children, ORDERS[order]);
    if (isCut) children = order ? children.slice(0, NOTABLE_TASKS) : (item.notable ??= notable(children));
    if (isCut && item.isOpen) {
      item.more ??= { type: "more", parent: item, children: [] };
      rows.push({ item: item.more, depth: depth + 1 });
    }
    if (item.isOpen || filter) for (const child of children) walk(child, depth + 1);
    if (filter && rows.length === place && !matches(item, filter)) rows.pop();
  }
  for (const item of childrenOf({ children: roots })) walk(item, 0);
  if (!rows.length && roots.length === 1) walk(newest, 0); // it may have failed outside any step
  return rows;
}

function duration(ms) {
  if (ms >= 999.5) return `${(ms / 1000).toFixed(2)} s`;
  return `${ms.toFixed(ms >= 9.95 ? 0 : 1)} ms`;
}

function counted(number, word) {
  return `${number.toLocaleString("en")} ${word}${number === 1 ? "" : "s"}`;
}

// Strings become text nodes. Nothing on this page is ever parsed as markup.
function element(tag, className, ...content) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...content.filter((part) => part || part === ""));
  return made;
}
