// The OpenAPI document, for reading.

/** @import { Child, Visit } from "../types.js" */
import { get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { live } from "../lib/live.js";
import { heading } from "../lib/widgets.js";

/** @typedef {Record<string, any>} Json */
const MAX_DEPTH = 3;

/** Descriptions mark code with backticks. @param {string} [text] */
const prose = (text = "") => text.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));

/** @param {Json} document */
function render(document) {
  /** Follows references, and folds `allOf` and nullable unions into one schema. @param {Json} schema @returns {Json} */
  function resolve({ $ref, allOf, oneOf, ...own } = {}) {
    const named = $ref && document.components.schemas[$ref.split("/").at(-1)];
    const parts = (named ? [named] : (allOf ?? oneOf ?? [])).filter((/** @type {Json} */ part) => part.type !== "null").map(resolve);
    const all = [...parts, own];
    const required = all.flatMap((part) => part.required ?? []);
    return Object.assign({}, ...all, { required, properties: Object.assign({}, ...all.map((part) => part.properties)) });
  }

  /** @param {Json} schema @returns {string} */
  function typeOf(schema) {
    const [type = "any"] = [schema.type ?? []].flat();
    return schema.enum?.join(" | ") ?? (type === "array" ? `list of ${typeOf(resolve(schema.items))}` : type);
  }

  /** @param {[name: string, schema: Json, required: boolean][]} entries @returns {Child} */
  function terms(entries, depth = 1) {
    return entries.length > 0 && h("dl", { class: "terms" }, entries.map(([name, schema, required]) => [
      h("dt", {}, h("span", { class: "mono" }, name), h("span", { class: "muted fine" }, ` ${typeOf(schema)}`, required && ", required")),
      h("dd", { class: "muted" }, prose(schema.description), depth < MAX_DEPTH && fields(schema.items ?? schema, false, depth + 1)),
    ]));
  }

  /** @param {Json} schema @param {boolean} isInput */
  function fields(schema, isInput, depth = 1) {
    const { properties, required } = resolve(schema);
    return terms(Object.entries(properties).map(([name, field]) => [name, resolve(field), isInput && required.includes(name)]), depth);
  }

  /** @param {string} title @param {Json | undefined} message @param {boolean} isInput */
  function body(title, message, isInput) {
    const [type, { schema = {} } = {}] = Object.entries(message?.content ?? {})[0] ?? [];
    return message && [h("h3", {}, title), h("p", { class: "muted" }, prose(message.description), " ", type && h("code", {}, type)), fields(schema, isInput)];
  }

  /** Filled in when first opened. @param {string} method @param {string} path @param {Json} operation */
  function entry(method, path, { summary, description, parameters = [], requestBody, responses }) {
    const inside = h("div");
    const describe = () => inside.firstChild || fill(inside,
      h("p", {}, prose(description)),
      parameters.length > 0 && h("h3", {}, "Parameters"),
      terms(parameters.map((/** @type {Json} */ each) => [each.name, { ...resolve(each.schema), description: each.description }, each.required])),
      body("Body", requestBody, true),
      Object.entries(responses).filter(([status]) => status < "300").map(([status, reply]) => body(`Reply ${status}`, reply, false)),
    );
    const line = h("summary", {}, h("span", { class: `method ${method}` }, method.toUpperCase()), h("code", {}, path), h("span", { class: "muted" }, prose(summary)));
    return h("details", { class: "route", ontoggle: describe }, line, inside);
  }

  /** @type {Map<string, Node[]>} */
  const byTopic = new Map([["sandboxes", []], ["executions", []], ["files", []], ["ports", []]]);
  for (const [path, methods] of Object.entries(document.paths)) {
    for (const [method, operation] of Object.entries(methods)) {
      const topic = operation.tags?.[0] ?? "other";
      byTopic.set(topic, [...(byTopic.get(topic) ?? []), entry(method, path, operation)]);
    }
  }
  return h("div", { class: "stack" }, [...byTopic].map(([topic, routes]) => [h("h2", { class: "topic" }, topic), h("div", { class: "list" }, routes)]));
}

/** @param {Visit} visit */
export function reference({ signal }) {
  const about = ["Send a key as ", h("code", {}, "Authorization: Bearer KEY"), ". For programs: ", h("a", { href: "/openapi.json" }, "openapi.json"), " and ", h("a", { href: "/llms.txt" }, "llms.txt"), "."];
  /** @type {Node | undefined} */
  let page;
  return [heading("API reference", about), live(signal, () => get("/openapi.json", signal), (document) => (page ??= render(document)), Infinity)];
}
