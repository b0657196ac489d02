// The types of a route's parts, looked up in the OpenAPI document. A call that no longer fits it does not compile.

import type { paths } from "./schema.js";

/** Such as `"GET /v1/sandboxes/{id}"`. */
export type Route = {
  [P in keyof paths]: `${Uppercase<Exclude<keyof paths[P] & string, "parameters">>} ${P}`;
}[keyof paths];

type Field<T, Name> = T extends unknown ? NonNullable<T[Name & keyof T]> : never;
type Operation<R> = R extends `${infer Method} ${infer Path}` ? Field<Field<paths, Path>, Lowercase<Method>> : never;
type Success<R> = Field<Field<Field<Operation<R>, "responses">, 200 | 201>, "content">;

export type PathOf<R> = Field<Field<Operation<R>, "parameters">, "path">;
export type QueryOf<R> = Field<Field<Operation<R>, "parameters">, "query">;
export type BodyOf<R> = Field<Field<Field<Operation<R>, "requestBody">, "content">, "application/json">;
export type ReplyOf<R> = Field<Success<R>, "application/json">;
export type ItemOf<R> = Field<Field<ReplyOf<R>, "data">, number>;
/** An `error` event is thrown, so it is left out. */
export type EventOf<R> = Exclude<Field<Success<R>, "text/event-stream">, { event: "error" }>;
