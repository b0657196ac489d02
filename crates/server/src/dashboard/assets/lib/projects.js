// Projects, which the API knows by id and a person by name.

/** @import { Project } from "../types.js" */
import { choice } from "./dialog.js";

/** @param {string} id @param {Project[]} projects */
export const projectName = (id, projects) => projects.find((project) => project.id === id)?.name ?? id;

/** @template {{project_id: string}} T @param {T} thing @param {Project[]} projects */
export const inProject = (thing, projects) => ({ ...thing, project: projectName(thing.project_id, projects) });

/** The field `project_id`, with the default project chosen. @param {string} label @param {Project[]} projects */
export function projectChoice(label, projects) {
  const defaultFirst = projects.toSorted((a, b) => Number(b.default) - Number(a.default));
  return choice(label, "project_id", defaultFirst.map(({ id, name }) => [id, name]));
}
