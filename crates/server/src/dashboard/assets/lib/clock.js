// The server's time, which deadlines are measured in. The browser's own clock may be far off.

/** The Date header has whole seconds, so a smaller difference is noise. */
const TOLERANCE_MS = 2000;
let offset = 0;

/** @param {string | null} date The Date header of a reply that has just arrived. */
export function setClock(date) {
  const measured = Date.parse(date ?? "") + 500 - Date.now();
  if (Math.abs(measured - offset) > TOLERANCE_MS) offset = measured;
}

export const now = () => Date.now() + offset;

/** @param {string} time */
export const secondsUntil = (time) => (Date.parse(time) - now()) / 1000;
