// Shows a citation's passage while the pointer or the focus is on its number.
import { find, make } from "./dom.js";

const MARGIN = 8;

export function startCitations() {
    for (const kind of ["pointerover", "focusin"]) addEventListener(kind, ({ target }) => showQuote(target.closest?.(".citation")));
    for (const kind of ["scroll", "click", "keydown", "chatcore-history"]) addEventListener(kind, () => showQuote(null), true);
}

function showQuote(citation) {
    const tip = find("#quote");
    tip.hidden = !citation;
    if (!citation) return tip.replaceChildren();
    tip.replaceChildren(make("div", { className: "where" }, citation.dataset.where), make("div", { dir: "auto" }, citation.dataset.quote));
    const [at, own] = [citation.getBoundingClientRect(), tip.getBoundingClientRect()];
    const left = Math.max(MARGIN, Math.min(at.left - own.width / 2, innerWidth - own.width - MARGIN));
    const top = at.top > own.height + 2 * MARGIN ? at.top - own.height - MARGIN : at.bottom + MARGIN;
    Object.assign(tip.style, { left: `${left}px`, top: `${top}px` });
}
