// Saves a table of an answer as CSV.
import { make } from "./dom.js";

// A spreadsheet would run a cell that begins like a formula.
const FORMULA = /^[=+\-@\uff1d\uff0b\uff0d\uff20]/;
const NUMBER = /^(?:[-+]?\d[\d.,]*(?:[eE][-+]?\d+)?%?|-)$/;

function field(cell) {
    const copy = cell.cloneNode(true);
    copy.querySelectorAll(".citation").forEach((number) => number.remove());
    const text = copy.textContent.trim();
    return `"${(FORMULA.test(text) && !NUMBER.test(text) ? `'${text}` : text).replaceAll('"', '""')}"`;
}

export function downloadTable(table) {
    const lines = [...table.rows].map((row) => `${[...row.cells].map(field).join(",")}\r\n`);
    // Without the mark, Excel would not take the file for UTF-8.
    const href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
    make("a", { href, download: "table.csv" }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
