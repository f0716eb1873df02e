// The table of tensors.

const FIGURES = ["min", "max", "mean", "std", "norm"];
const WITH_NON_FINITE = "With NaN or infinity";

// Values that all lie close together get the digits that tell them apart.
function figureText(tensor, figure) {
  const isPlace = tensor.histogram && ["min", "max", "mean"].includes(figure);
  const digits = isPlace ? digitsBetween(Number(tensor.min), Number(tensor.max)) : 4;
  return brief(tensor[figure], Math.min(digits, MOST_AXIS_DIGITS));
}

function tensorColumns() {
  const columns = [
    nameColumn((t) => t.variable && nameText(t.variable)),
    { title: "Dtype", className: "tight", key: (t) => t.dtype, cell: (t) => t.dtype },
    { title: "Shape", className: "sizes", key: (t) => t.count, cell: (t) => shapeText(t.sizes) },
    numberColumn("Size", (t) => t.bytes, (t) => sizeText(t.bytes)),
  ];
  if (!tensors.some((tensor) => tensor.measured)) return columns;
  const zeros = (t) => (t.zeros ? percent(t.zeros, t.count) : "");
  const bad = (t) => (nonFinite(t) ? element("span", "bad", nonFiniteText(t)) : "");
  return [
    ...columns,
    ...FIGURES.map((f) => numberColumn(capitalised(f), (t) => numberOf(t[f]), (t) => figureText(t, f))),
    numberColumn("Zeros", (t) => (t.measured ? t.zeros / t.count : null), zeros),
    ...(tensors.some(nonFinite) ? [numberColumn("NaN, inf", nonFinite, bad)] : []),
    { title: "Histogram", className: "picture", cell: (t) => (t.histogram ? smallHistogram(t) : "") },
  ];
}

function tensorTable() {
  const tests = [...roleTests(), ["Partitioned", (t) => t.slices.length], [WITH_NON_FINITE, nonFinite]];
  return new Table(byId("tensors"), {
    columns: tensorColumns(),
    filters: filtersOf("All tensors", tensors, tests),
    text: (t) => `${t.name} ${t.variable} ${t.dtype} ${shapeText(t.sizes)}`,
  });
}

function tensorDetail(tensor) {
  const facts = [
    fact("Dtype", tensor.dtype),
    fact("Shape", shapeText(tensor.sizes)),
    fact("Size", sizeText(tensor.bytes)),
    fact("Role", ROLES[tensor.role]),
  ];
  if (tensor.measured && tensor.count === 1 && tensor.min) {
    facts.push(fact("Value", tensor.min));
  } else if (tensor.measured) {
    facts.push(
      ...FIGURES.map((figure) => fact(capitalised(figure), tensor[figure] || "–")),
      fact("Zeros", `${counted(tensor.zeros)} (${percent(tensor.zeros, tensor.count)})`),
      fact("NaN or infinity", nonFiniteText(tensor) || "None", nonFinite(tensor) ? "bad" : ""),
    );
  }
  if (tensor.variable) facts.push(fact("Variable", nameText(tensor.variable)));
  return element("dl", "", ...facts);
}
