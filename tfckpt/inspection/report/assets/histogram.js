// Histograms.

const MOST_AXIS_DIGITS = 9;

const binCounts = (tensor) => tensor.histogram.split(" ").map(Number);

function bars(tensor, width, height, gap) {
  const counts = binCounts(tensor);
  const [tallest, step] = [Math.max(...counts), width / counts.length];
  const outlines = counts.map((count, bin) => {
    const bar = count && Math.max(1.5, (height * count) / tallest); // A lone outlier must show.
    return `M${bin * step} ${height}v${-bar}h${step - gap}v${bar}z`;
  });
  return shape("path", { d: outlines.join(""), fill: roleColour(tensor.role) });
}

const smallHistogram = (tensor) => drawing(96, 20, "Histogram", bars(tensor, 96, 20, 0));

// The labels at these shares of the axis, and a remark if they count from the minimum.
function axisLabels({ min, max }, shares) {
  const [low, high] = [Number(min), Number(max)];
  const digits = digitsBetween(low, high);
  if (digits <= MOST_AXIS_DIGITS) {
    return [shares.map((share) => brief(low * (1 - share) + high * share, digits)), ""];
  }
  const span = /^[-\d]+$/.test(min + max) ? Number(BigInt(max) - BigInt(min)) : high - low;
  return [shares.map((share) => `+${brief(span * share)}`), ` The axis counts from ${min}.`];
}

function histogramFigure(tensor, width) {
  const height = 140;
  const shares = width < 460 ? [0, 0.5, 1] : [0, 0.25, 0.5, 0.75, 1];
  const [labels, remark] = axisLabels(tensor, shares);
  const ticks = shares.map((share, at) => {
    const anchor = { 0: "start", 1: "end" }[share] ?? "middle";
    return shape("text", { x: share * width, y: height + 16, "text-anchor": anchor }, labels[at]);
  });
  const axis = shape("path", { d: `M0 ${height + 0.5}h${width}`, class: "axis" });
  const picture = drawing(width, height + 20, "Histogram", bars(tensor, width, height, 2), axis);
  picture.append(...ticks);
  const caption = `The tallest bar is ${countOf(Math.max(...binCounts(tensor)), "value")}.${remark}`;
  return element("figure", "histogram", picture, element("figcaption", "muted", caption));
}
