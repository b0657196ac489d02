// Prints src/schema.ts from a server's OpenAPI document:
//
//   curl -sS http://127.0.0.1:7878/openapi.json | node generate.js > src/schema.ts

import { stdin, stdout } from "node:process";
import { json } from "node:stream/consumers";
import openapiTS, { astToString } from "openapi-typescript";

const COVERED = /^\/(v1\/(sandboxes|executions|snapshots|groups|volumes|images|registries|pool|catalogue\/prepare)|local-sandbox)/;

const document = await json(stdin);
const paths = Object.fromEntries(Object.entries(document.paths).filter(([path]) => COVERED.test(path)));
// Failures have one shape, which need not be repeated for each route.
for (const operation of Object.values(paths).flatMap(Object.values)) delete operation.responses.default;

const schemas = {};
function keepReferences(value) {
  for (const [, name] of JSON.stringify(value).matchAll(/"#\/components\/schemas\/(\w+)"/g)) {
    if (!(name in schemas)) keepReferences((schemas[name] = document.components.schemas[name]));
  }
}
keepReferences([paths, "#/components/schemas/LocalError"]);

const options = { alphabetize: true, defaultNonNullable: false, rootTypes: true, rootTypesNoSchemaPrefix: true };
const tree = await openapiTS({ openapi: document.openapi, info: document.info, paths, components: { schemas } }, options);
// Each route would list every method and kind of parameter that it lacks.
const source = astToString(tree).replace(/^ *(get|put|post|delete|options|head|patch|trace|header|cookie)\?: never;\n/gm, "");
stdout.write(`// Written by generate.js from the OpenAPI document. Do not edit.\n\n${source}`);
