// The OpenAPI document, for reading.

/** @import { Child, Visit } from "../types.js" */
import { get } from "../lib/api.js";
import { fill, h, route } from "../lib/dom.js";
import { live } from "../lib/live.js";
import { heading, snippet } from "../lib/widgets.js";

/** @typedef {Record<string, any>} Json */
const MAX_DEPTH = 3;
const AUTHORIZATION = { name: "Authorization", required: true, schema: { type: "string" }, description: "`Bearer KEY`. Or send the key as `x-api-key`" };

/** Descriptions mark code with backticks. @param {string} [text] */
const prose = (text = "") => text.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));

/** @param {Json} document @param {string | undefined} linked The operation that the address names. */
function render(document, linked) {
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

  /** Each event of a stream by its name, with the fields of its data. @param {Json} schema */
  function events({ $ref }) {
    const { oneOf } = document.components.schemas[$ref.split("/").at(-1)];
    return terms(oneOf.map((/** @type {Json} */ { properties }) => [`event: ${properties.event.enum[0]}`, resolve(properties.data), false]));
  }

  /** @param {string} title @param {Json[]} list */
  function parameterList(title, list) {
    return list.length > 0 && [h("h3", {}, title), terms(list.map((each) => [each.name, { ...resolve(each.schema), description: each.description }, each.required]))];
  }

  /** @param {string} title @param {Json | undefined} message @param {boolean} isInput */
  function body(title, message, isInput) {
    const content = Object.entries(message?.content ?? {});
    return message && [
      h("h3", {}, title),
      h("p", { class: "muted" }, prose(message.description), content.map(([type]) => [" ", h("code", {}, type)])),
      content.map(([type, { schema }]) => (type === "text/event-stream" ? events(schema) : fields(schema, isInput))),
      parameterList(`${title}: headers`, Object.entries(message.headers ?? {}).map(([name, header]) => ({ name, ...header }))),
    ];
  }

  /** A stand-in for a value that the reader must supply. @param {string} name @param {Json} schema @returns {unknown} */
  function sample(name, schema) {
    const { enum: choices, type, required, properties, items } = resolve(schema);
    const [kind] = [type].flat();
    if (kind === "object") return Object.fromEntries(required.map((/** @type {string} */ field) => [field, sample(field, properties[field])]));
    if (kind === "array") return [sample(name, items)];
    return choices?.[0] ?? { integer: 1, number: 1, boolean: true }[String(kind)] ?? name.toUpperCase();
  }

  /** @param {string} method @param {string} path @param {Json} operation */
  function example(method, path, { parameters = [], requestBody, security }) {
    const needed = parameters.filter((/** @type {Json} */ each) => each.in === "query" && (each.required || each.name === "path"));
    const query = needed.map((/** @type {Json} */ { name, schema }) => `${name}=${sample(name, schema)}`).join("&");
    const address = location.origin + path.replace(/\{(\w+)\}/g, (_, name) => name.toUpperCase()) + (query && `?${query}`);
    const json = requestBody?.content["application/json"];
    return [
      `curl -X ${method.toUpperCase()} '${address}'`,
      !security && '-H "Authorization: Bearer $SANDLOT_API_KEY"',
      json ? `-H 'Content-Type: application/json' -d '${JSON.stringify(json.example ?? sample("", { type: "object", ...json.schema }))}'` : requestBody && "--data-binary @FILE",
    ].filter(Boolean).join(" \\\n  ");
  }

  /** Filled in when first opened. @param {string} method @param {string} path @param {Json} operation */
  function entry(method, path, operation) {
    const { operationId, summary, description, parameters = [], requestBody, responses, security } = operation;
    const [inside, link] = [h("div"), route("reference", operationId)];
    const headers = parameters.filter((/** @type {Json} */ each) => each.in === "header");
    const describe = () => fill(inside,
      h("p", {}, prose(description), " ", h("a", { href: link }, "Link to this route")),
      h("h3", {}, "Example"),
      snippet(example(method, path, operation)),
      parameterList("Headers", security ? headers : [AUTHORIZATION, ...headers]),
      parameterList("Parameters", parameters.filter((/** @type {Json} */ each) => each.in !== "header")),
      body("Body", requestBody, true),
      Object.entries(responses).map(([status, reply]) => body(status === "default" ? "Errors" : `Reply ${status}`, reply, false)),
    );
    const line = h("summary", {}, h("span", { class: `method ${method}` }, method.toUpperCase()), h("code", {}, path), h("span", { class: "muted" }, prose(summary)));
    const element = h("details", { class: "route", open: operationId === linked }, line, inside);
    element.addEventListener("toggle", () => {
      if (!element.open) return;
      history.replaceState(null, "", link);
      if (inside.firstChild) return;
      describe();
      if (operationId === linked) element.scrollIntoView();
    });
    return element;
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
export function reference({ path: [linked], signal }) {
  const about = ["Send a key as ", h("code", {}, "Authorization: Bearer KEY"), ". For programs: ", h("a", { href: "/openapi.json" }, "openapi.json"), " and ", h("a", { href: "/llms.txt" }, "llms.txt"), "."];
  /** @type {Node | undefined} */
  let page;
  return [heading("API reference", about), live(signal, () => get("/openapi.json", signal), (document) => (page ??= render(document, linked)), Infinity)];
}
