// Draws one row: its label, and its bars within the time range in view.

const ROW_HEIGHT = 26;
const range = { start: 0, end: 1, pixels: 1 };

function share(time) {
  return (time - range.start) / (range.end - range.start);
}

function shape(className, start, end) {
  if (end < range.start || start > range.end) return null;
  const [left, right] = [Math.max(share(start), -0.01), Math.min(share(end), 1.01)];
  const made = element("div", className);
  made.style.left = `${left * 100}%`;
  made.style.width = `${(right - left) * 100}%`;
  return made;
}

function attemptBar(attempt, task) {
  const isRace = task.attempts.some((a) => a.kind === "hedge");
  const classes = [
    "bar",
    attempt.early ? "early" : attempt.kind,
    attempt.discarded ? "discarded" : attempt.status,
    task.critical && !attempt.discarded && "critical",
    isRace && (attempt.kind === "hedge" ? "lower" : "upper"),
  ];
  const bar = shape(classes.filter(Boolean).join(" "), attempt.start, attempt.end);
  if (bar) bar.title = describeAttempt(attempt);
  return bar;
}

function describeAttempt(attempt) {
  const kind = attempt.early ? "early start" : attempt.kind === "first" ? "first try" : attempt.kind;
  const status = statusOf(attempt);
  return `${kind}: ${attempt.discarded ? "discarded" : status} after ${duration(lengthOf(attempt))}`;
}

function waitShape(className, word, start, end) {
  const wait = shape(className, start, end);
  if (!wait) return null;
  wait.title = `${word} ${duration(end - start)}`;
  const pixels = (parseFloat(wait.style.width) / 100) * range.pixels;
  if (pixels > 100) wait.append(element("b", "", wait.title));
  return wait;
}

function idleShape(task) {
  const { barrier } = task.parent;
  return task.finished && barrier > task.end && waitShape("idle", "idle", task.end, barrier);
}

function barrierLine(step) {
  return step.type === "step" && shape("barrier", step.barrier ?? 0, step.barrier ?? 0);
}

function shapesOf(item) {
  switch (item.type) {
    case "task":
      return [
        shape("thread", item.start, item.end),
        idleShape(item),
        barrierLine(item.parent),
        ...item.attempts.map((attempt) => attemptBar(attempt, item)),
        ...item.queueSpans.map((span) => waitShape("queue", "queued", ...span)),
      ];
    case "step":
      return [
        shape("span", item.start, item.end),
        item.checkpoint && shape("span saving", item.merged ?? item.end, item.end),
        barrierLine(item),
      ];
    case "run":
      return [shape("span", item.start, item.end)];
    default:
      return [];
  }
}

function labelOf(item) {
  const name = (text) => Object.assign(element("span", "name", text), { title: text });
  const badge = (text) => element("span", text === "straggler" ? "badge straggler" : "badge", text);
  const took = () => element("span", "took", duration(lengthOf(item)));
  const status = () => item.status !== "done" && badge(statusOf(item));
  switch (item.type) {
    case "task": {
      const payload = item.payload && element("span", "note", item.payload.slice(0, 60));
      return [name(item.node), payload, ...badgesOf(item).slice(0, 3).map(badge), took()];
    }
    case "step": {
      const count = element("span", "note", counted(item.tasks.length, "task"));
      return [name(`Step ${item.number}`), count, status(), took()];
    }
    case "run":
      return [name(item.graph), item.thread && element("span", "note", item.thread), status(), took()];
    case "more":
      return [name(`Show all ${counted(item.parent.children.length, "task")}`)];
    default:
      return [name("Early starts never planned")];
  }
}

function drawRow({ item, depth }, index, isSelected) {
  const canOpen = item.children.length > 0;
  const twist = element("span", "twist", canOpen && (item.isOpen ? "\u25bc" : "\u25ba"));
  const label = element("div", "label", twist, ...labelOf(item));
  label.style.paddingLeft = `${12 + Math.min(depth, 10) * 10}px`;
  const row = element("div", `row ${item.type}`, label, element("div", "track", ...shapesOf(item)));
  row.style.top = `${index * ROW_HEIGHT}px`;
  row.id = `row-${index}`;
  row.dataset.index = index;
  row.setAttribute("role", "treeitem");
  row.setAttribute("aria-level", depth + 1);
  row.setAttribute("aria-selected", isSelected);
  if (canOpen) row.setAttribute("aria-expanded", item.isOpen);
  return row;
}

function drawTicks() {
  const rough = (range.end - range.start) / Math.max(range.pixels / 110, 1);
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.8);
  const [unit, scale] = gap >= 500 ? ["s", 1000] : ["ms", 1];
  const ticks = [];
  for (let n = Math.ceil(range.start / gap); share(n * gap) < 1 - 45 / range.pixels; n++) {
    const tick = element("div", "tick", `${+((n * gap) / scale).toFixed(4)} ${unit}`);
    tick.style.left = `${share(n * gap) * 100}%`;
    ticks.push(tick);
  }
  return ticks;
}
