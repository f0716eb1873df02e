// What `diff` found. A is this checkpoint, and B the one that it is held against.

const KINDS = { missing: "Only in A", extra: "Only in B", shape: "Shape", dtype: "Dtype", values: "Values" };
const TALLIED = { missing: "only in A", extra: "only in B", shape: "in shape", dtype: "in dtype", values: "in values" };
const MOST_UNCHANGED = 8;

const kindLabel = (kind) => KINDS[kind] ?? capitalised(kind);
const cosineText = (cosine) => (cosine === null ? "" : cosine.toFixed(cosine > 0.9999 ? 6 : 4));
const growthText = (row) => (row.normB === 0 && row.change === Infinity ? "from 0" : changeText(row.change));

// A bar on a log scale, from a change of 0.01% to one of ten times.
function changeCell(row) {
  if (row.change === null) return "";
  const bar = element("span", "meter");
  const share = Math.min(1, Math.max(0.03, (Math.log10(row.change) + 4) / 5));
  bar.style.setProperty("--share", `${100 * share}%`);
  return element("span", "metered", growthText(row), bar);
}

function verdictOf({ common, atol, rtol }, changed) {
  const tolerance = Number(atol) || Number(rtol) ? `the tolerance (atol ${atol}, rtol ${rtol})` : "";
  const shared = ` They have ${countOf(common, "name")} in common.`;
  if (!changed.length) {
    return [element("span", tolerance ? "tolerated" : "good", tolerance ? `Same within ${tolerance}.` : "Same."), shared];
  }
  const kinds = [...groupedBy(changed, (row) => row.kind)];
  const tally = kinds.map(([kind, { length }]) => `${counted(length)} ${TALLIED[kind] ?? kind}`);
  const beyond = tolerance && ` Differences within ${tolerance} do not count.`;
  return [element("strong", "", `Different: ${tally.join(", ")}.`), shared, beyond];
}

function showComparison({ against, unchanged }) {
  byId("comparison").hidden = false;
  byId("against").append("A is this checkpoint. B is ", element("span", "code", nameText(against)));
  const changed = differences.filter((row) => row.kind !== "unchanged");
  byId("verdict").append(...verdictOf(report.comparison, changed));
  if (!changed.length) return;
  const kinds = [...new Set(differences.map((row) => row.kind))];
  const isRanked = (row) => row.change !== null && !/transposed/.test(row.detail);
  const table = new Table(byId("differences"), {
    columns: [
      nameColumn((row) => (isRanked(row) ? "" : row.detail)),
      { title: "Kind", className: "tight", key: (row) => row.kind, cell: (row) => kindLabel(row.kind) },
      numberColumn("Change", (row) => row.change, changeCell),
      { ...numberColumn("Cosine", (row) => row.cosine, (row) => cosineText(row.cosine)), atFirst: "ascending" },
      numberColumn("Largest", (row) => row.largest, (row) => brief(row.largest)),
      numberColumn("Differ", (row) => row.count && row.count / row.size, (row) => (row.count ? percent(row.count, row.size) : "")),
    ],
    filters: {
      "All differences": (row) => row.kind !== "unchanged",
      ...Object.fromEntries(kinds.map((kind) => [kindLabel(kind), (row) => row.kind === kind])),
      "Weights that differ": (row) => row.kind !== "unchanged" && tensorNamed.get(row.name)?.role === "weight",
    },
    text: (row) => `${row.name} ${row.detail}`,
    sortedBy: "Change",
    pageRows: 12,
  });
  table.show(differences);
  byId("comparison-key").hidden = false;
  if (!unchanged.length) return;
  const group = ([name, count]) =>
    count > 1 ? [element("span", "code", nameText(name)), ` (${counted(count)})`] : tensorLink(name);
  const all = button("link", countOf(differences.length - changed.length, "tensor"), () => table.jumpTo("Unchanged"));
  byId("unchanged").append(all, " did not change: ", ...listed(unchanged, MOST_UNCHANGED, group), ".");
}

function comparisonDetail(rows) {
  return rows.flatMap((row) => {
    const sentence = element("p", "", `${capitalised(row.detail || "no difference")}.`);
    if (row.change === null) return [sentence];
    const facts = [
      fact("Change", growthText(row)),
      fact("Cosine", cosineText(row.cosine) || "–"),
      fact("Norm in A", brief(row.normA, 7)),
      fact("Norm in B", brief(row.normB, 7)),
    ];
    return [element("dl", "", ...facts), sentence];
  });
}
