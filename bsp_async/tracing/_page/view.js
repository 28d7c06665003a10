// Scrolling, zooming and selection. Only the rows in view exist in the document.

const byId = (id) => document.getElementById(id);
const [scroller, axis, filterBox, sortBox] = ["scroller", "axis", "filter", "sort"].map(byId);
const fullTime = roots.reduce((most, run) => Math.max(most, run.end), 0.01);
const SPARE_ROWS = 10;
let rows = [];
let selected = null;

function draw() {
  range.pixels = Math.max(axis.clientWidth, 1);
  const first = Math.max(Math.floor(scroller.scrollTop / ROW_HEIGHT) - SPARE_ROWS, 0);
  const inView = rows.slice(first, first + scroller.clientHeight / ROW_HEIGHT + 2 * SPARE_ROWS);
  const drawn = inView.map((row, n) => drawRow(row, first + n, row.item === selected));
  byId("rows").replaceChildren(...drawn);
  axis.replaceChildren(...drawTicks());
  const active = drawn.find((row) => row.getAttribute("aria-selected") === "true");
  scroller.setAttribute("aria-activedescendant", active?.id ?? "");
}

function layOut() {
  const filter = filterBox.value.trim();
  const caveat = data.hasValues ? "" : " Payloads and error messages were not recorded.";
  rows = visibleRows(filter.toLowerCase(), sortBox.value);
  byId("no-match").textContent = rows.length ? "" : `Nothing matches \u201c${filter}\u201d.${caveat}`;
  byId("rows").style.height = `${rows.length * ROW_HEIGHT}px`;
  draw();
}

function placeOf(item) {
  return rows.findIndex((row) => row.item === item);
}

function select(item) {
  selected = item;
  showDetails(item ?? newest);
  if (item) {
    const top = placeOf(item) * ROW_HEIGHT;
    const least = top + ROW_HEIGHT - scroller.clientHeight;
    scroller.scrollTop = Math.min(Math.max(scroller.scrollTop, least), top);
  }
  draw();
}

function reveal(target) {
  if (placeOf(target) < 0) {
    filterBox.value = "";
    for (let item = target.parent; item; item = item.parent) item.isOpen = true;
    layOut();
  }
  if (placeOf(target) < 0) {
    for (let item = target.parent; item; item = item.parent) item.showsAll = true;
    layOut();
  }
  select(target);
}

function setOpen(item, isOpen) {
  if (item.type === "more") {
    item.parent.showsAll = true;
    selected = item.parent;
  } else {
    item.isOpen = isOpen;
  }
  layOut();
}

function zoomTo(start, end) {
  const length = Math.min(Math.max(end - start, 0.01), fullTime);
  range.start = Math.min(Math.max(start, 0), fullTime - length);
  range.end = range.start + length;
  draw();
}

function zoomBy(factor, around) {
  around ??= selected?.end === undefined ? (range.start + range.end) / 2 : selected.end;
  zoomTo(around - (around - range.start) * factor, around + (range.end - around) * factor);
}

function timeAt(event) {
  const { left, width } = axis.getBoundingClientRect();
  const place = Math.min(Math.max((event.clientX - left) / width, 0), 1);
  return range.start + place * (range.end - range.start);
}

function onClick(event) {
  const row = event.target.closest(".row");
  if (!row) return select(null);
  const { item } = rows[row.dataset.index];
  if (item.type === "more" || event.target.matches(".twist")) setOpen(item, !item.isOpen);
  else if (event.detail === 2) zoomToItem(item);
  else select(item);
}

function zoomToItem(item) {
  const start = Math.min(item.start, ...(item.attempts ?? []).map((attempt) => attempt.start));
  const margin = (item.end - start) * 0.03;
  zoomTo(start - margin, item.end + margin);
}

function onKey(event) {
  const place = placeOf(selected);
  const page = Math.floor(scroller.clientHeight / ROW_HEIGHT);
  const moves = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, Home: -Infinity, End: Infinity };
  if (event.key in moves && rows.length) {
    select(rows[Math.min(Math.max(place + moves[event.key], 0), rows.length - 1)].item);
  } else if (selected && ["ArrowRight", "ArrowLeft", "Enter"].includes(event.key)) {
    setOpen(selected, event.key === "Enter" ? !selected.isOpen : event.key === "ArrowRight");
  } else if (event.key === "Escape") {
    select(null);
  } else {
    return;
  }
  event.preventDefault();
}

function onWheel(event) {
  if (event.ctrlKey || event.metaKey) {
    zoomBy(Math.exp(event.deltaY / 300), timeAt(event));
  } else if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
    const shift = ((event.deltaX || event.deltaY) / range.pixels) * (range.end - range.start);
    zoomTo(range.start + shift, range.end + shift);
  } else {
    return;
  }
  event.preventDefault();
}

function onAxisDrag(down) {
  const spanTo = (event) => [timeAt(down), timeAt(event)].sort((a, b) => a - b);
  axis.setPointerCapture(down.pointerId);
  axis.onpointermove = (event) => axis.replaceChildren(...drawTicks(), shape("brush", ...spanTo(event)));
  axis.onpointerup = axis.onpointercancel = (event) => {
    axis.onpointermove = axis.onpointerup = axis.onpointercancel = null;
    if (Math.abs(event.clientX - down.clientX) > 4) zoomTo(...spanTo(event));
    else draw();
  };
}

if (roots.length) {
  range.end = fullTime;
  scroller.addEventListener("scroll", draw);
  scroller.addEventListener("click", onClick);
  scroller.addEventListener("keydown", onKey);
  byId("chart").addEventListener("wheel", onWheel, { passive: false });
  axis.addEventListener("pointerdown", onAxisDrag);
  filterBox.addEventListener("input", () => {
    scroller.scrollTop = 0;
    layOut();
  });
  sortBox.addEventListener("change", layOut);
  byId("zoom-in").addEventListener("click", () => zoomBy(0.5));
  byId("zoom-out").addEventListener("click", () => zoomBy(2));
  byId("zoom-fit").addEventListener("click", () => zoomTo(0, fullTime));
  showDetails(newest);
  layOut();
  scroller.scrollTop = Math.max(placeOf(newest), 0) * ROW_HEIGHT;
  addEventListener("resize", draw);
} else {
  byId("title").append("No run recorded yet. Pass observers=[timeline] to compile() or to a call.");
}
