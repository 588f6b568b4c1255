// Finds, makes and fills elements.
export const find = (selector) => document.querySelector(selector);

export function make(tag, properties, ...children) {
    const element = Object.assign(document.createElement(tag), properties);
    element.append(...children);
    return element;
}

export const parse = (html) => make("template", { innerHTML: html }).content;

// Returns a function that gives the focus back, to the element's successor if it has been drawn anew.
export function rememberFocus() {
    const element = document.activeElement;
    const { action, id, passage } = element.dataset;
    const place = element.parentElement?.closest("[id]");
    return () => {
        const isSame = ({ dataset }) => dataset.action === action && dataset.id === id && dataset.passage === passage;
        const twins = action ? [...(place?.querySelectorAll("[data-action]") ?? [])].filter(isSame) : [];
        const target = element.isConnected ? element : (twins[0] ?? find("#question textarea"));
        if (target !== document.activeElement && target !== document.body) target?.focus({ preventScroll: true });
    };
}

// Changes only the nodes that differ, so that a click, a selection or an open fold outlives an update.
export function morph(parent, wanted) {
    const [old, fresh] = [[...parent.childNodes], [...wanted.childNodes]];
    old.slice(fresh.length).forEach((node) => node.remove());
    fresh.forEach((node, index) => {
        const own = old[index];
        if (!own) return parent.append(node);
        if (own.nodeName === "DETAILS" && node.nodeName === "DETAILS") node.open = own.open;
        if (own.isEqualNode(node)) return;
        if (own.nodeType === Node.TEXT_NODE && node.nodeType === Node.TEXT_NODE) {
            return node.data.startsWith(own.data) ? own.appendData(node.data.slice(own.length)) : (own.data = node.data);
        }
        own.cloneNode(false).isEqualNode(node.cloneNode(false)) ? morph(own, node) : own.replaceWith(node);
    });
}
