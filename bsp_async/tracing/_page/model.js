// The recorded runs as a tree of items, and the rows of that tree which are open.

const data = JSON.parse(document.getElementById("data").textContent);
const FEW_TASKS = 40; // a wider step shows only its notable tasks until it is asked for all
const NOTABLE_TASKS = 20;
const FEW_RUNS = 10;
const LISTS = {
  run: ["steps", "unplanned", "questions"],
  task: ["attempts", "triggers", "moreTriggers", "writes", "questions"],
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
  task.isOpen = (parent.tasks?.length ?? Infinity) <= FEW_TASKS;
  return task;
}

const roots = data.runs.map((run) => linkRun(run, null));
for (const run of roots) run.isOpen = roots.length <= FEW_RUNS;

function badgesOf(task) {
  const has = (test) => task.attempts.some(test);
  const status = task.status === "interrupted" ? "paused" : task.status;
  return [
    task.straggler && "straggler",
    status !== "done" && status,
    has((a) => a.kind === "retry") && "retried",
    has((a) => a.kind === "hedge") && "hedged",
    has((a) => a.kind === "handler") && "handled",
    has((a) => a.early && !a.discarded) && "early",
    task.turn > 1 && "again",
  ].filter(Boolean);
}

// The time at which its own work began and ended, which for an early start is before its step.
function workOf(task) {
  const attempts = task.attempts.filter((a) => !a.discarded || task.status === "not planned");
  if (!attempts.length) return [task.end, task.end];
  return [attempts[0].start, Math.max(...attempts.map((a) => a.end))];
}

function lengthOf(item) {
  const [start, end] = item.type === "task" ? workOf(item) : [item.start, item.end];
  return end - start;
}

function notable(tasks) {
  const rank = (task) =>
    task.straggler || task.critical ? 3
    : task.status === "failed" || task.status === "interrupted" ? 2
    : task.attempts.length > 1 ? 1
    : 0;
  const ranked = tasks.map((task) => [rank(task), lengthOf(task), task]);
  ranked.sort((a, b) => b[0] - a[0] || b[1] - a[1]);
  return ranked.slice(0, NOTABLE_TASKS).map((entry) => entry[2]);
}

function matches(task, filter) {
  return (
    task.node.toLowerCase().includes(filter) ||
    badgesOf(task).includes(filter) ||
    (filter === "critical" && task.critical)
  );
}

// A lone run, at the top or inside a task, needs no row of its own.
function childrenOf(item) {
  const { children } = item;
  return children.length === 1 && children[0].type === "run" ? children[0].children : children;
}

function visibleRows(filter) {
  const rows = [];
  function walk(item, depth) {
    const place = rows.push({ item, depth });
    let children = childrenOf(item);
    const isWide = item.type !== "run" && children[0]?.type === "task" && children.length > FEW_TASKS;
    const isCut = isWide && !item.showsAll && !filter;
    if (isCut) children = item.notable ??= notable(children);
    if (isCut && item.isOpen) {
      item.more ??= { type: "more", parent: item, children: [] };
      rows.push({ item: item.more, depth: depth + 1 });
    }
    if (item.isOpen || filter) for (const child of children) walk(child, depth + 1);
    const isWanted = !filter || (item.type === "task" && matches(item, filter));
    if (!isWanted && rows.length === place) rows.pop();
  }
  for (const item of childrenOf({ children: roots })) walk(item, 0);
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
