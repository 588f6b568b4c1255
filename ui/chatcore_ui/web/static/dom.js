// Finds and makes elements.
export const find = (selector) => document.querySelector(selector);

export function make(tag, properties, ...children) {
    const element = Object.assign(document.createElement(tag), properties);
    element.append(...children);
    return element;
}
