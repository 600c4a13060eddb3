/** As one word for a shell. */
export function quoted(text: string): string {
  return /^[\w/.-][\w/.:@=,-]*$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}
