// Figures over the steps of a training run, as lines. The steps stand at equal distances.

const MOST_DOTS = 40;

const stepName = (at) => (steps[at].step === null ? lastPart(steps[at].path) : counted(steps[at].step));

// Where figures lie between 0 and 1. Those that span over a factor of 100 are on a log scale.
function scaleOf(figures, fromZero = false) {
  const finite = figures.filter(Number.isFinite);
  const least = (items) => items.reduce((a, b) => Math.min(a, b), Infinity);
  const high = finite.reduce((a, b) => Math.max(a, b), -Infinity);
  const leastPositive = least(finite.filter((figure) => figure > 0));
  const isLog = least(finite) >= 0 && high > 100 * leastPositive;
  const low = isLog ? leastPositive : fromZero ? 0 : least(finite);
  const place = isLog ? (figure) => Math.log10(Math.max(figure, low)) : (figure) => figure / 2;
  const span = place(high) - place(low);
  const share = (figure) => (span ? (place(figure) - place(low)) / span : fromZero ? 0 : 0.5);
  return { low, high, isLog, share, isEmpty: !finite.length };
}

// A line has gaps where a figure is missing, and a dot where it would otherwise not show.
function line(figures, x, y, attributes, withDots) {
  const has = (at) => Number.isFinite(figures[at]);
  const point = (at) => `${x(at).toFixed(1)} ${y(figures[at]).toFixed(1)}`;
  const present = figures.map((_, at) => at).filter(has);
  const path = present.map((at) => (has(at - 1) ? "L" : "M") + point(at)).join("");
  const dots = present.filter((at) => withDots || !(has(at - 1) || has(at + 1)));
  return shape(
    "g",
    attributes,
    shape("path", { d: path, class: "line" }),
    shape("path", { d: dots.map((at) => `M${point(at)}h0`).join(""), class: "dots" }),
  );
}

const spread = (start, length) => (at) => start + length * (steps.length > 1 ? at / (steps.length - 1) : 0.5);

function sparkline(figures, { colour, trouble = null, fromZero = false }) {
  const [x, { share }] = [spread(3, 104), scaleOf(figures, fromZero)];
  const mark = trouble === null ? "" : shape("path", { d: `M${x(trouble)} 0v24`, class: "mark" });
  const path = line(figures, x, (figure) => 21 - 18 * share(figure), { stroke: colour }, false);
  return drawing(110, 24, "Over the steps", mark, path);
}

function levelsOf({ low, high, isLog, isEmpty }) {
  if (isEmpty) return [];
  if (low === high) return [low];
  if (!isLog) return [low, low / 2 + high / 2, high];
  const [first, last] = [Math.ceil(Math.log10(low)), Math.floor(Math.log10(high))];
  const stride = Math.ceil((last - first + 1) / 5);
  const count = Math.floor((last - first) / stride) + 1;
  return Array.from({ length: count }, (_, at) => Number(`1e${first + at * stride}`));
}

// Each of `lines` has `figures`, a `colour`, and perhaps the `name` of a tensor that it opens.
// `marks` are pairs of a step's position and what happened there.
function lineFigure(title, lines, { width, height, marks, fromZero = false, text = brief }) {
  const scale = scaleOf(lines.flatMap((each) => each.figures), fromZero);
  const levels = levelsOf(scale);
  const digits = levels.length > 1 ? digitsBetween(scale.low, scale.high) : 4;
  const labels = levels.map((level) => text(level, Math.min(digits, MOST_AXIS_DIGITS)));
  const left = 12 + 7 * Math.max(3, ...labels.map((label) => label.length));
  const [top, bottom] = [marks.length ? 22 : 8, height - 24];
  const x = spread(left, width - left - 6);
  const y = (figure) => bottom - (bottom - top) * scale.share(figure);
  const picture = drawing(width, height, title);
  levels.forEach((level, at) => {
    picture.append(
      shape("path", { d: `M${left} ${y(level)}H${width}`, class: "grid" }),
      shape("text", { x: left - 8, y: y(level) + 4, "text-anchor": "end" }, labels[at]),
    );
  });
  picture.append(...stepLabels(x, height - 5, width - left), ...markShapes(marks, x, bottom, width));
  for (const { figures, colour, name, faint } of lines) {
    const attributes = { stroke: colour, class: faint ? "series faint" : "series" };
    const drawn = line(figures, x, y, attributes, !faint && steps.length <= MOST_DOTS);
    if (name !== undefined) {
      drawn.append(shape("title", {}, name));
      drawn.onclick = () => openTensor(name);
    }
    picture.append(drawn);
  }
  const caption = element("figcaption", "muted", `${title}, by step${scale.isLog ? " (log scale)" : ""}`);
  return element("figure", "", caption, picture);
}

function stepLabels(x, y, width) {
  const room = 24 + 11 * stepName(steps.length - 1).length;
  const stride = Math.ceil(steps.length / Math.max(2, Math.floor(width / room)));
  const last = steps.length - 1;
  const shown = steps.map((_, at) => at).filter((at) => at === last || (at % stride === 0 && last - at >= stride));
  return shown.map((at) => {
    const anchor = at === last && last ? "end" : "middle";
    return shape("text", { x: x(at) + 5 * (anchor === "end"), y, "text-anchor": anchor }, stepName(at));
  });
}

// Of two marks, the labels point away from each other where there is room.
function markShapes(marks, x, bottom, width) {
  return marks.flatMap(([at, label], position) => {
    const pointsLeft = position < marks.length - 1 ? x(at) > 50 : x(at) > width - 40;
    const anchor = { x: x(at) + (pointsLeft ? -5 : 5), "text-anchor": pointsLeft ? "end" : "start" };
    return [
      shape("path", { d: `M${x(at)} 2V${bottom}`, class: "mark" }),
      shape("text", { ...anchor, y: 12, class: "bad" }, label),
    ];
  });
}
