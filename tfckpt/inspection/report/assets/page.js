// Fills the page, and keeps it at the scope and the tensor that its address names.

const MOST_NAMED = 4;

function showHeader() {
  const name = lastPart(report.path) || "Tensors in memory";
  document.title = `${name} · checkpoint report`;
  byId("title").textContent = name;
  byId("path").append(nameText(report.path));
  const weights = tensors.filter((tensor) => tensor.role === "weight");
  const bad = tensors.filter(nonFinite).length;
  const [finding, className] = bad ? [countOf(bad, "tensor"), "bad"] : ["None", "good"];
  byId("facts").append(
    fact("Tensors", counted(tensors.length)),
    fact("Size", sizeText(sum(tensors, (tensor) => tensor.bytes))),
    fact("Values in weights", scaled(sum(weights, (t) => t.count), ["", " K", " M", " B", " T"])),
    fact("Format", report.format || "in memory"),
    fact("Shards", counted(report.shards)),
    report.values ? fact("NaN or infinity", finding, className) : fact("NaN or infinity", "Unknown", "muted"),
  );
  byId("no-values").hidden = report.values;
  byId("of-finite").hidden = !bad;
}

function nonFiniteFindings() {
  const bad = tensors.filter(nonFinite);
  const named = (tensor) => [tensorLink(tensor.name), ` (${nonFiniteText(tensor)})`];
  const showAll = () => {
    enterScope(root);
    table.jumpTo(WITH_NON_FINITE);
  };
  const others = (count) => button("link", `${counted(count)} more`, showAll);
  const lead = `NaN or infinity${report.history ? " in this checkpoint" : ""}: `;
  return bad.length ? [[lead, ...listed(bad, MOST_NAMED, named, others)]] : [];
}

// A finding is the words that lead it, and then the rest of its line.
function showFindings(findings) {
  const lines = findings.map(([lead, ...rest]) => element("p", "", element("strong", "", lead), ...rest));
  byId("findings").append(...lines);
  byId("findings").hidden = !lines.length;
}

// The treemap, the roles and the table all show one scope.
function showScope(scope) {
  const former = treemap.scope;
  const focused = document.activeElement;
  const crumbs = scope.trail.map((each) => button("", each.label, () => enterScope(each)));
  crumbs.at(-1).ariaCurrent = "location";
  byId("crumbs").replaceChildren(...crumbs);
  byId("roles").style.background = scope.bands;
  const legend = scope.roleBytes.map(([role, bytes]) => {
    const share = element("span", "muted", `${sizeText(bytes)}, ${percent(bytes, scope.bytes)}`);
    return element("li", "", swatch(roleColour(role)), ROLES[role], share);
  });
  if (scope.isBad) legend.push(element("li", "", swatch("var(--alarm)"), "NaN or infinity"));
  byId("role-legend").replaceChildren(...legend);
  const within = scope.parent ? [" in ", element("span", "code", nameText(scope.path))] : [];
  byId("tensors-title").replaceChildren("Tensors", ...within);
  byId("all-scopes").hidden = !scope.parent;
  treemap.show(scope, former);
  table.show(scope.tensors);
  if (!focused.isConnected) treemap.focus();
  if (focused.hidden) table.search.focus({ preventScroll: true });
}

function showDetail(name) {
  const [tensor, series] = [tensorNamed.get(name), seriesNamed.get(name)];
  const compared = differences.filter((row) => row.name === name);
  const [dialog, body] = [byId("detail"), byId("detail-body")];
  if (!tensor && !series && !compared.length) return dialog.close();
  byId("detail-name").replaceChildren(nameText(name));
  body.replaceChildren();
  if (!dialog.open) dialog.showModal();
  const width = body.clientWidth;
  const add = (title, ...parts) => body.append(element("h3", "", title), ...parts);
  if (tensor) body.append(tensorDetail(tensor));
  if (compared.length) add("Comparison", ...comparisonDetail(compared));
  if (series) add("Training history", ...historyDetail(series, width));
  if (tensor?.histogram) add("Histogram", histogramFigure(tensor, width));
  if (tensor?.slices.length) add("Slices", slicesFigure(tensor, width), slicesTable(tensor));
  dialog.scrollTop = 0;
}

function showPlace() {
  const { scope: path, tensor } = place();
  const scope = (path !== undefined && root.find(path)) || root;
  if (scope !== treemap.scope) showScope(scope);
  showDetail(tensor);
}

const root = new Scope("All", tensors, 0, null);
const table = tensorTable();
const treemap = new Treemap(byId("treemap"));

showHeader();
showFindings([...(report.history ? showHistory() : []), ...nonFiniteFindings()]);
if (report.comparison) showComparison(report.comparison);
showPartitions();
showPlace();

addEventListener("popstate", showPlace);
byId("all-scopes").onclick = () => enterScope(root);
byId("detail").onclose = ({ target }) => target.open || leaveTensor();
byId("detail").onclick = ({ target }) => target === byId("detail") && target.close(); // The backdrop.
