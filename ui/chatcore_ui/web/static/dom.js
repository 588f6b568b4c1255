// Finds, watches and makes elements.
export const find = (selector) => document.querySelector(selector);

export const observe = (element, react) =>
    new MutationObserver(react).observe(element, { childList: true, subtree: true, characterData: true });

export function make(tag, properties, ...children) {
    const element = Object.assign(document.createElement(tag), properties);
    element.append(...children);
    return element;
}
