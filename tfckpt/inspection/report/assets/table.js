// A searchable, sortable table. Only one page of it is ever in the document.

class Table {
  // A column has a `title`, a `cell(row)`, perhaps a `key(row)` to sort by, and a `className`.
  // `filters` maps the choices of a menu to tests of a row; `text(row)` is what a search sees.
  constructor(holder, { columns, filters, text, onSelect, pageRows = 40 }) {
    Object.assign(this, { columns, filters, text, onSelect, pageRows, rows: [], found: [], first: 0 });
    this.search = Object.assign(element("input"), { type: "search", ariaLabel: "Search" });
    this.search.placeholder = "Search";
    this.menu = element("select", "", ...Object.keys(filters).map((label) => new Option(label)));
    this.menu.ariaLabel = "Show";
    this.search.oninput = this.menu.onchange = () => this.filter();
    this.status = element("output");
    this.back = button("plain", "Previous", () => this.turnTo(this.first - this.pageRows));
    this.forth = button("plain", "Next", () => this.turnTo(this.first + this.pageRows));
    this.headers = columns.map((column) => this.header(column));
    this.body = element("tbody");
    const head = element("thead", "", element("tr", "", ...this.headers));
    holder.append(
      element("div", "controls", this.search, this.menu, this.status, this.back, this.forth),
      element("div", "scroller", element("table", "", head, this.body)),
    );
  }

  header(column) {
    const header = element("th", column.className === "number" ? "number" : "");
    header.append(button("", column.title));
    header.onclick = () => {
      if (!column.key) return;
      const atFirst = column.className === "number" ? "descending" : "ascending";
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
      keyed.sort(([a], [b]) => (a === null) - (b === null) || sign * ((a > b) - (a < b)));
      this.rows = keyed.map(([, row]) => row);
    }
    this.filter();
  }

  filter() {
    const parts = this.search.value.toLowerCase().split(/[\s*]+/).filter(Boolean);
    const chosen = this.filters[this.menu.value];
    const matches = (row) => {
      row.searched ??= this.text(row).toLowerCase();
      return parts.every((part) => row.searched.includes(part));
    };
    this.found = this.rows.filter((row) => chosen(row) && (!parts.length || matches(row)));
    this.turnTo(0);
  }

  turnTo(first) {
    const rows = this.found.slice(first, first + this.pageRows);
    const last = first + rows.length;
    this.first = first;
    this.body.replaceChildren(...rows.map((row) => this.line(row)));
    this.status.value = rows.length
      ? `${counted(first + 1)}–${counted(last)} of ${counted(this.found.length)}`
      : "Nothing matches";
    this.back.disabled = first === 0;
    this.forth.disabled = last >= this.found.length;
    this.back.hidden = this.forth.hidden = this.found.length <= this.pageRows;
  }

  line(row) {
    const cells = this.columns.map((c) => element("td", c.className, ...[c.cell(row)].flat()));
    const line = element("tr", "", ...cells);
    if (this.onSelect) {
      line.tabIndex = 0;
      line.onclick = () => this.onSelect(row);
      line.onkeydown = (event) => {
        if (event.key !== "Enter") return;
        event.preventDefault();
        this.onSelect(row);
      };
    }
    return line;
  }
}
