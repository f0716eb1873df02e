// A searchable, sortable table. Only one page of it is ever in the document.

const numberColumn = (title, key, cell) => ({ title, key, cell, className: "number" });

// The first column of a table of tensors. `more(row)` gives what stands below the name.
function nameColumn(more = () => "") {
  const cell = (row) => {
    const role = tensorNamed.get(row.name)?.role;
    const dot = swatch(role ? roleColour(role) : "var(--line)");
    dot.title = ROLES[role] ?? "Not in this checkpoint";
    const text = element("div", "", nameText(shortName(row.name)), element("small", "", more(row)));
    return element("div", "named", dot, text);
  };
  return { title: "Name", className: "code", key: (row) => naturalKey(row.name), cell };
}

class Table {
  // A column has a `title`, a `cell(row)`, perhaps a `key(row)` to sort by, and a `className`.
  // `filters` maps the choices of a menu to tests of a row; `text(row)` is what a search sees.
  // A table with `text` is one of tensors, and its rows open them.
  constructor(holder, { columns, filters = {}, text, sortedBy, pageRows = 40 }) {
    Object.assign(this, { columns, filters, text, pageRows, rows: [], found: [], first: 0 });
    this.search = Object.assign(element("input"), { type: "search", ariaLabel: "Search" });
    Object.assign(this.search, { placeholder: "Search", hidden: !text });
    this.menu = element("select", "", ...Object.keys(filters).map((label) => new Option(label)));
    Object.assign(this.menu, { ariaLabel: "Show", hidden: this.menu.length < 2 });
    this.search.oninput = this.menu.onchange = () => this.filter();
    this.status = element("output");
    this.back = button("plain", "Previous", () => this.turn(-1, this.back, this.forth));
    this.forth = button("plain", "Next", () => this.turn(1, this.forth, this.back));
    this.headers = columns.map((column) => this.header(column));
    this.body = element("tbody");
    const head = element("thead", "", element("tr", "", ...this.headers));
    const pager = element("div", "pager", this.status, this.back, this.forth);
    this.controls = element("div", "controls", this.search, this.menu, pager);
    const table = element("table", text ? "of-tensors" : "", head, this.body);
    holder.append(this.controls, element("div", "scroller", table));
    this.headers[columns.findIndex((column) => column.title === sortedBy)]?.click();
  }

  header(column) {
    const header = element("th", column.className === "number" ? "number" : "");
    header.append(column.key ? button("", column.title) : column.title);
    if (!column.key) return header;
    header.onclick = () => {
      const atFirst = column.atFirst ?? (column.className === "number" ? "descending" : "ascending");
      const reversed = { ascending: "descending", descending: "ascending" }[header.ariaSort];
      for (const other of this.headers) other.removeAttribute("aria-sort");
      header.ariaSort = reversed ?? atFirst;
      this.order = { key: column.key, sign: header.ariaSort === "ascending" ? 1 : -1 };
      this.show(this.rows);
    };
    return header;
  }

  show(rows) {
    this.rows = rows;
    if (this.order) {
      const { key, sign } = this.order;
      const keyed = rows.map((row) => [key(row), row]);
      // Rows with no value come last in either direction.
      const lacks = (value) => value === null || Number.isNaN(value);
      keyed.sort(([a], [b]) => lacks(a) - lacks(b) || sign * compare(a, b));
      this.rows = keyed.map(([, row]) => row);
    }
    this.filter();
  }

  // Shows all that one choice of the menu has, and brings the table into view.
  jumpTo(choice) {
    [this.search.value, this.menu.value] = ["", choice];
    this.filter();
    this.menu.focus();
    this.controls.closest("section").scrollIntoView();
  }

  filter() {
    const parts = this.search.value.toLowerCase().split(/[\s*]+/).filter(Boolean);
    const chosen = this.filters[this.menu.value] ?? (() => true);
    const matches = (row) => {
      row.searched ??= this.text(row).toLowerCase();
      return parts.every((part) => row.searched.includes(part));
    };
    this.found = this.rows.filter((row) => chosen(row) && (!parts.length || matches(row)));
    this.turnTo(0);
  }

  turn(pages, pressed, other) {
    this.turnTo(this.first + pages * this.pageRows);
    if (pressed.disabled) other.focus();
  }

  turnTo(first) {
    const rows = this.found.slice(first, first + this.pageRows);
    const last = first + rows.length;
    const onePage = this.found.length <= this.pageRows;
    this.first = first;
    this.body.replaceChildren(...rows.map((row) => this.line(row)));
    this.status.value = rows.length
      ? `${counted(first + 1)}–${counted(last)} of ${counted(this.found.length)}`
      : "Nothing matches";
    this.back.disabled = first === 0;
    this.forth.disabled = last >= this.found.length;
    this.back.hidden = this.forth.hidden = onePage;
    this.controls.hidden = onePage && !this.text;
  }

  line(row) {
    const cells = this.columns.map((column) => {
      const cell = element("td", column.className, column.cell(row));
      cell.dataset.title = column.title; // A narrow page shows it beside the figure.
      return cell;
    });
    const line = element("tr", "", ...cells);
    if (this.text) {
      line.tabIndex = 0;
      line.onclick = () => openTensor(row.name);
      line.onkeydown = (event) => {
        if (event.key !== "Enter" && event.key !== " ") return;
        event.preventDefault();
        openTensor(row.name);
      };
    }
    return line;
  }
}

// The choices of a table's menu: everything, and then each test that some row passes.
function filtersOf(everything, rows, tests) {
  const useful = tests.filter(([, test]) => rows.some(test));
  return { [everything]: () => true, ...Object.fromEntries(useful) };
}

const roleTests = () =>
  Object.entries(ROLES).map(([role, label]) => [label, (row) => tensorNamed.get(row.name)?.role === role]);
