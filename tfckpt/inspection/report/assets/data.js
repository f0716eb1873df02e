// The page's data, as content.py writes it.

const [report, ...tensorRows] = JSON.parse(byId("data").textContent);
const tensors = tensorRows.map(tensorOf).sort((a, b) => compare(a.order, b.order));
const tensorNamed = new Map(tensors.map((tensor) => [tensor.name, tensor]));
const differences = (report.comparison?.rows ?? []).map(differenceOf);
const steps = report.history?.steps ?? [];
const allSeries = (report.history?.series ?? []).map(seriesOf);
const seriesNamed = new Map(allSeries.map((series) => [series.name, series]));

const nonFinite = (tensor) => (tensor.measured ? tensor.nan + tensor.inf : null);

function tensorOf([name, variable, dtype, sizes, count, bytes, role, slices, values]) {
  const [min, max, mean, std, norm, zeros, nan, inf, histogram] = values ?? [];
  const separator = name.includes("/") ? "/" : "."; // PyTorch's names have dots.
  return {
    name, variable, dtype, sizes, count, bytes, role, slices, separator,
    parts: shortName(name).split(separator, MOST_PARTS),
    order: naturalKey(name),
    measured: values !== null, min, max, mean, std, norm, zeros, nan, inf, histogram,
  };
}

function differenceOf([name, kind, detail, count = null, size, ...figures]) {
  const [change, cosine, largest, normA, normB] = [0, 1, 2, 3, 4].map((at) => numberOf(figures[at]));
  return { name, kind, detail, count, size, change, cosine, largest, normA, normB };
}

// `levels` has a figure for each step: a scalar's own value, or else the tensor's norm.
// `blewUp` and `wentBad` are positions among the steps, or null.
function seriesOf([name, isScalar, levels, changes, blewUp, wentBad]) {
  const texts = levels.split(" ");
  return {
    name, isScalar, texts, blewUp, wentBad,
    levels: texts.map(numberOf),
    changes: changes.split(" ").map(numberOf),
    trouble: blewUp ?? wentBad,
  };
}
