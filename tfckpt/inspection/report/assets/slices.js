// The slices of a partitioned variable: a picture, and a list. A slice is [start, sizes, file].

const FILE_HUES = [262, 190, 335, 215, 140, 20, 295, 50];
const MOST_LISTED_FILES = 8;
const MOST_LABELLED = 64;
const LABEL_HEIGHT = 15;
const LETTER_WIDTH = 6.7;

const elementsIn = ([, sizes]) => sizes.reduce((a, b) => a * b, 1);
const fileName = (file) => report.files[file] || "in memory";
const inOrder = (slices) => slices.toSorted(([a], [b]) => a.map((at, i) => at - b[i]).find(Boolean) ?? 0);
const rangeText = ([start, sizes], axis) => `${start[axis]}:${start[axis] + sizes[axis]}`;
const sliceText = (slice) => `[${slice[0].map((_, axis) => rangeText(slice, axis)).join(", ")}]`;

function fileColour(file) {
  const round = Math.floor(file / FILE_HUES.length);
  return `hsl(${FILE_HUES[file % FILE_HUES.length] + 13 * round} 48% ${40 - 9 * (round % 2)}%)`;
}

// The axes that are cut, where each slice goes in a unit square, and how to read the picture.
function sliceLayout({ sizes, slices, count }) {
  const axes = sizes.map((_, axis) => axis);
  const cut = axes.filter((axis) => slices.some((slice) => slice[1][axis] !== sizes[axis]));
  if (cut.length > 2 || sizes.length < 2) {
    let top = 0;
    const boxes = inOrder(slices).map((slice) => {
      const height = count ? elementsIn(slice) / count : 1 / slices.length;
      top += height;
      return [slice, 0, top - height, 1, height];
    });
    return [cut, boxes, "in order from the top"];
  }
  const [down, across] = [...new Set([...cut, ...axes])].slice(0, 2).sort((a, b) => a - b);
  const share = (at, axis) => at[axis] / (sizes[axis] || 1);
  const boxes = slices.map((slice) => [
    slice,
    ...slice.slice(0, 2).flatMap((at) => [share(at, across), share(at, down)]),
  ]);
  return [cut, boxes, `axis ${down} down, axis ${across} across`];
}

// The fullest label that fits the box, turned upright if need be.
function sliceLabel(slice, cut, [x, y, width, height]) {
  const texts = [sliceText(slice), cut.map((axis) => rangeText(slice, axis)).join(", ")];
  const fits = (along, thick) => texts.find((t) => thick >= 12 && t.length * LETTER_WIDTH < along - 4);
  const [level, upright] = [fits(width, height), fits(height, width)];
  if (!level && !upright) return "";
  const transform = `translate(${x + width / 2} ${y + height / 2}) rotate(${level ? 0 : -90})`;
  return shape("text", { transform }, level || upright);
}

function slicesFigure(tensor, width) {
  const [cut, boxes, reading] = sliceLayout(tensor);
  const rows = new Set(boxes.map(([, , top]) => top)).size;
  const height = Math.max(150, rows <= MOST_LABELLED / 2 ? rows * (LABEL_HEIGHT + 1) : 0);
  const summary = `${shapeText(tensor.sizes)} in ${countOf(boxes.length, "slice")}, ${reading}`;
  const picture = drawing(width, height, summary);
  const scaled = boxes.map(([slice, l, t, w, h]) => [slice, [l * width, t * height, w * width, h * height]]);
  const files = [...groupedBy(scaled, ([slice]) => slice[2])].sort(([a], [b]) => a - b);
  for (const [file, held] of files) {
    const outlines = held.map(([, [x, y, w, h]]) => `M${x} ${y}h${w - (w > 3)}v${h - (h > 3)}H${x}z`);
    const title = shape("title", {}, fileName(file));
    picture.append(shape("path", { d: outlines.join(""), fill: fileColour(file) }, title));
  }
  if (scaled.length <= MOST_LABELLED) {
    picture.append(...scaled.map(([slice, box]) => sliceLabel(slice, cut, box)));
  }
  const legend = files
    .slice(0, MOST_LISTED_FILES)
    .map(([file]) => element("li", "code", swatch(fileColour(file)), fileName(file)));
  if (files.length > legend.length) {
    legend.push(element("li", "", `and ${countOf(files.length - legend.length, "more file")}`));
  }
  return element("figure", "slices", element("p", "muted", summary), picture, element("ul", "legend", ...legend));
}

function slicesTable(tensor) {
  const holder = element("div");
  new Table(holder, {
    columns: [
      { title: "Slice", className: "code", cell: sliceText },
      { title: "Values", className: "number", cell: (slice) => counted(elementsIn(slice)) },
      { title: "File", className: "code", cell: (slice) => fileName(slice[2]) },
    ],
    pageRows: 16,
  }).show(inOrder(tensor.slices));
  return holder;
}

function showPartitions() {
  const atOnce = 12;
  const waiting = tensors.filter((tensor) => tensor.slices.length).sort((a, b) => b.bytes - a.bytes);
  const showMore = () => {
    const figures = waiting.splice(0, atOnce).map((tensor) => {
      const figure = slicesFigure(tensor, 290);
      figure.prepend(element("figcaption", "", tensorLink(tensor.name)));
      return figure;
    });
    byId("partitions").append(...figures);
    byId("more-partitions").hidden = !waiting.length;
    return figures;
  };
  byId("partitioned").hidden = !waiting.length;
  byId("more-partitions").onclick = () => showMore()[0].querySelector("a").focus();
  showMore();
}
