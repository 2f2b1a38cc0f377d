// Names come from users' data, so they only ever reach the page as text nodes.
export const byId = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;
