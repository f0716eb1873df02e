// Fills the page from its data.

const FIGURES = ["min", "max", "mean", "std", "norm"];
const TALLIED = { shape: "in shape", dtype: "in dtype", values: "in values" };
const PICTURES_AT_ONCE = 12;

const [report, ...rows] = JSON.parse(byId("data").textContent);
const tensors = rows.map(tensorOf);
const nonFinite = (tensor) => (tensor.measured ? tensor.nan + tensor.inf : null);

// The rows are those of `tensor_rows` in content.py.
function tensorOf([name, variable, dtype, shape, count, bytes, role, slices, values]) {
  const [min, max, mean, std, norm, zeros, nan, inf, histogram] = values ?? [];
  const parts = name.replace(/\/\.ATTRIBUTES\/VARIABLE_VALUE$/, "").split("/", 64);
  return {
    name, variable, dtype, shape, count, bytes, role, slices, parts,
    measured: values !== null, min, max, mean, std, norm, zeros, nan, inf, histogram,
  };
}

function showHeader() {
  const name = report.path.replace(/[/\\]variables[/\\]variables$/, "").split(/[/\\]/).at(-1);
  document.title = `${name} · checkpoint report`;
  byId("title").textContent = name;
  byId("path").textContent = report.path;
  const weights = tensors.filter((tensor) => tensor.role === "weight");
  const facts = [
    fact("Tensors", counted(tensors.length)),
    fact("Size", sizeText(sum(tensors, (tensor) => tensor.bytes))),
    fact("Values in weights", scaled(sum(weights, (t) => t.count), ["", " K", " M", " B", " T"])),
    fact("Format", report.format || "in memory"),
    fact("Shards", counted(report.shards)),
  ];
  if (tensors.some((tensor) => tensor.measured)) {
    const bad = tensors.filter(nonFinite).length;
    facts.push(fact("NaN or infinity", bad ? countOf(bad, "tensor") : "None", bad ? "bad" : "good"));
  }
  byId("facts").append(...facts);
}

function nonFiniteText({ nan, inf }) {
  return [nan && `${counted(nan)} NaN`, inf && `${counted(inf)} inf`].filter(Boolean).join(", ");
}

function showDetail(tensor) {
  const facts = [
    fact("Dtype", tensor.dtype),
    fact("Shape", shapeText(tensor.shape)),
    fact("Size", sizeText(tensor.bytes)),
    fact("Role", ROLES[tensor.role]),
  ];
  if (tensor.measured) {
    facts.push(
      ...FIGURES.map((figure) => fact(capitalised(figure), tensor[figure] || "–")),
      fact("Zeros", `${counted(tensor.zeros)} (${percent(tensor.zeros, tensor.count)})`),
      fact("NaN or infinity", nonFiniteText(tensor) || "None", nonFinite(tensor) ? "bad" : ""),
    );
  }
  if (tensor.variable) facts.push(fact("Variable", tensor.variable));
  byId("detail-name").textContent = tensor.name;
  byId("detail-body").replaceChildren(element("dl", "", ...facts));
  byId("detail").showModal();
  const width = byId("detail-body").clientWidth;
  if (tensor.histogram) byId("detail-body").append(histogramFigure(tensor, width));
  if (tensor.slices.length) byId("detail-body").append(slicesFigure(tensor, width));
}

function capitalised(word) {
  return word[0].toUpperCase() + word.slice(1);
}

function tensorColumns() {
  const number = (title, key, cell) => ({ title, key, cell, className: "number" });
  const name = (t) => [swatch(roleColour(t.role)), t.name, element("small", "", t.variable)];
  const columns = [
    { title: "Name", className: "code", key: (t) => t.name, cell: name },
    { title: "Dtype", className: "tight", key: (t) => t.dtype, cell: (t) => t.dtype },
    { title: "Shape", className: "tight", key: (t) => t.count, cell: (t) => shapeText(t.shape) },
    number("Size", (t) => t.bytes, (t) => sizeText(t.bytes)),
  ];
  if (!tensors.some((tensor) => tensor.measured)) return columns;
  const figure = (text) => (text ? Number(text.replace("inf", "Infinity")) : null);
  return [
    ...columns,
    ...FIGURES.map((f) => number(capitalised(f), (t) => figure(t[f]), (t) => brief(t[f] ?? ""))),
    number(
      "Zeros",
      (t) => (t.measured ? t.zeros / t.count : null),
      (t) => (t.zeros ? percent(t.zeros, t.count) : ""),
    ),
    number("NaN, inf", nonFinite, (t) => element("span", "bad", nonFiniteText(t))),
    { title: "Histogram", cell: (t) => (t.histogram ? sparkline(t) : "") },
  ];
}

function tensorTable() {
  const tests = [
    ...Object.entries(ROLES).map(([role, label]) => [label, (tensor) => tensor.role === role]),
    ["Partitioned", (tensor) => tensor.slices.length],
    ["With NaN or infinity", nonFinite],
  ].filter(([, test]) => tensors.some(test));
  return new Table(byId("tensors"), {
    columns: tensorColumns(),
    filters: { "All tensors": () => true, ...Object.fromEntries(tests) },
    text: (t) => `${t.name} ${t.variable} ${t.dtype} ${shapeText(t.shape)}`,
    onSelect: showDetail,
  });
}

// The treemap, the roles and the table all show one scope.
function showScope(scope, table) {
  const select = (inner) =>
    inner.tensors.length > 1 ? showScope(inner, table) : showDetail(inner.tensors[0]);
  const trail = [];
  for (let outer = scope; outer; outer = outer.parent) trail.unshift(outer);
  byId("crumbs").replaceChildren(...trail.map((s) => button("", s.label, () => showScope(s, table))));
  byId("roles").style.background = scope.bands;
  byId("role-legend").replaceChildren(
    ...scope.roleBytes.map(([role, bytes]) => {
      const share = element("span", "muted", `${sizeText(bytes)}, ${percent(bytes, scope.bytes)}`);
      return element("li", "", swatch(roleColour(role)), ROLES[role], share);
    }),
  );
  const map = byId("treemap");
  window.onresize = () =>
    map.replaceChildren(...tilesOf(scope, [0, 0, map.clientWidth, map.clientHeight], select));
  table.show(scope.tensors);
  window.onresize();
}

function showPartitions() {
  const waiting = tensors.filter((tensor) => tensor.slices.length);
  waiting.sort((a, b) => b.bytes - a.bytes);
  const showMore = () => {
    for (const tensor of waiting.splice(0, PICTURES_AT_ONCE)) {
      const picture = slicesFigure(tensor, 290);
      picture.prepend(element("figcaption", "code", tensor.name));
      byId("partitions").append(picture);
    }
    byId("more-partitions").hidden = !waiting.length;
  };
  byId("partitioned").hidden = !waiting.length;
  byId("more-partitions").onclick = showMore;
  showMore();
}

function showComparison({ against, common, rows }) {
  byId("comparison").hidden = false;
  byId("against").textContent = `A is this checkpoint; B is ${against}`;
  const differences = rows.map(([name, kind, detail]) => ({ name, kind, detail }));
  const kinds = [...groupedBy(differences, (row) => row.kind)];
  const tallies = kinds.map(([kind, { length }]) => `${counted(length)} ${TALLIED[kind] ?? kind}`);
  const tally = tallies.join(", ");
  byId("verdict").append(
    rows.length ? element("span", "bad", `Different: ${tally}.`) : element("span", "good", "Same."),
    ` They have ${countOf(common, "name")} in common.`,
  );
  if (!rows.length) return;
  const tests = kinds.map(([kind]) => [capitalised(kind), (row) => row.kind === kind]);
  new Table(byId("differences"), {
    columns: [
      { title: "Name", className: "code", key: (row) => row.name, cell: (row) => row.name },
      { title: "Kind", className: "tight", key: (row) => row.kind, cell: (row) => row.kind },
      { title: "Detail", cell: (row) => row.detail },
    ],
    filters: { "All differences": () => true, ...Object.fromEntries(tests) },
    text: (row) => `${row.name} ${row.detail}`,
    pageRows: 12,
  }).show(differences);
}

showHeader();
if (report.comparison) showComparison(report.comparison);
showPartitions();
showScope(new Scope("All", tensors, 0, null), tensorTable());
