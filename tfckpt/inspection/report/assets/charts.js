// Histograms, and pictures of a variable's slices.

const SHARD_HUES = [262, 190, 335, 215, 120, 20, 295, 50];
const MOST_LISTED_SHARDS = 8;

const binCounts = (tensor) => tensor.histogram.split(" ").map(Number);
const themeColour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

function shardColour(shard) {
  const round = Math.floor(shard / SHARD_HUES.length);
  return `hsl(${SHARD_HUES[shard % SHARD_HUES.length] + 13 * round} 50% ${45 - 9 * (round % 2)}%)`;
}

function canvasOf(width, height, description) {
  const canvas = element("canvas");
  const density = Math.ceil(devicePixelRatio);
  Object.assign(canvas, { width: width * density, height: height * density, role: "img" });
  canvas.ariaLabel = description;
  canvas.style.width = `${width}px`;
  const pen = canvas.getContext("2d");
  pen.scale(density, density);
  pen.font = "11px system-ui, sans-serif";
  return [canvas, pen];
}

function drawBars(pen, counts, width, height, gap) {
  const tallest = Math.max(...counts);
  const step = width / counts.length;
  counts.forEach((count, bin) => {
    // A lone outlier must still show.
    const bar = count && Math.max(1.5, (height * count) / tallest);
    pen.fillRect(bin * step, height - bar, step - gap, bar);
  });
}

function sparkline(tensor) {
  const [canvas, pen] = canvasOf(96, 20, "Histogram");
  pen.fillStyle = themeColour(tensor.role);
  drawBars(pen, binCounts(tensor), 96, 20, 0);
  return canvas;
}

function histogramFigure(tensor, width) {
  const height = 150;
  const [canvas, pen] = canvasOf(width, height + 20, "Histogram");
  pen.fillStyle = themeColour(tensor.role);
  drawBars(pen, binCounts(tensor), width, height, 2);
  pen.fillStyle = themeColour("muted");
  pen.fillRect(0, height, width, 1);
  const [low, high] = [Number(tensor.min), Number(tensor.max)];
  for (const share of [0, 0.25, 0.5, 0.75, 1]) {
    pen.textAlign = { 0: "left", 1: "right" }[share] ?? "center";
    pen.fillText(brief(`${low * (1 - share) + high * share}`), share * width, height + 15);
  }
  const caption = `The tallest bar is ${countOf(Math.max(...binCounts(tensor)), "value")}.`;
  return element("figure", "", element("figcaption", "muted", caption), canvas);
}

// Where each slice goes in a unit square, and how to read the picture.
function sliceLayout({ shape, slices, count }) {
  const axes = shape.map((_, axis) => axis);
  const cut = axes.filter((axis) => slices.some(([, sizes]) => sizes[axis] !== shape[axis]));
  if (cut.length > 2 || shape.length < 2) {
    const ordered = slices.toSorted(([a], [b]) => a.map((at, i) => at - b[i]).find(Boolean) ?? 0);
    let left = 0;
    const boxes = ordered.map((slice) => {
      const width = slice[1].reduce((a, b) => a * b, 1) / count;
      left += width;
      return [slice, left - width, 0, width, 1];
    });
    return [boxes, "slices in order, by size"];
  }
  const [down, across] = [...new Set([...cut, ...axes])].slice(0, 2).sort((a, b) => a - b);
  const boxes = slices.map((slice) => [
    slice,
    ...slice.slice(0, 2).flatMap((at) => [at[across] / shape[across], at[down] / shape[down]]),
  ]);
  return [boxes, `axis ${down} down, axis ${across} across`];
}

function sliceText([start, sizes]) {
  return `[${start.map((first, axis) => `${first}:${first + sizes[axis]}`).join(", ")}]`;
}

function slicesFigure(tensor, width) {
  const height = 170;
  const [boxes, reading] = sliceLayout(tensor);
  const [canvas, pen] = canvasOf(width, height, `${countOf(boxes.length, "slice")}, ${reading}`);
  Object.assign(pen, { textAlign: "center", textBaseline: "middle" });
  for (const [slice, left, top, across, down] of boxes) {
    const [x, y, w, h] = [left * width, top * height, across * width, down * height];
    pen.fillStyle = shardColour(slice[2]);
    pen.fillRect(x, y, w - (w > 3), h - (h > 3));
    if (h > 14 && pen.measureText(sliceText(slice)).width < w - 6) {
      pen.fillStyle = "#fff";
      pen.fillText(sliceText(slice), x + w / 2, y + h / 2);
    }
  }
  canvas.onmousemove = ({ offsetX, offsetY }) => {
    const [x, y] = [offsetX / canvas.clientWidth, offsetY / canvas.clientHeight];
    const under = boxes.find(([, l, t, w, h]) => x >= l && x <= l + w && y >= t && y <= t + h);
    canvas.title = under ? `${sliceText(under[0])} in shard ${under[0][2]}` : "No slice";
  };
  const summary = `${shapeText(tensor.shape)} in ${countOf(boxes.length, "slice")}`;
  const lines = [summary, reading].map((line) => element("p", "muted", line));
  return element("figure", "", lines[0], canvas, shardLegend(tensor), lines[1]);
}

function shardLegend({ slices }) {
  const shards = [...new Set(slices.map((slice) => slice[2]))].sort((a, b) => a - b);
  const items = shards
    .slice(0, MOST_LISTED_SHARDS)
    .map((shard) => element("li", "", swatch(shardColour(shard)), `shard ${shard}`));
  const more = shards.length - items.length;
  return element("ul", "legend", ...items, more ? element("li", "", `and ${more} more`) : "");
}
