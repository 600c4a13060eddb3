export interface Progress {
  /** What is being done, such as `hashing`, `uploading`, `downloading`, or `warming eu-1`. */
  task: string;
  doneBytes: number;
  totalBytes: number;
}

/** How a long call tells of itself, and how it is stopped. */
export interface Observer {
  onProgress?(progress: Progress): void;
  /** Warnings and hints, as sentences for a person. */
  onNote?(note: string): void;
  signal?: AbortSignal;
}

/** Gives the function that adds to one task's progress. */
export function track(observer: Observer, task: string, totalBytes: number): (bytes: number) => void {
  let doneBytes = 0;
  return (bytes) => {
    doneBytes = Math.min(totalBytes, doneBytes + bytes);
    if (totalBytes > 0) observer.onProgress?.({ task, doneBytes, totalBytes });
  };
}

/** Aborts when `own` does, or the caller's signal if there is one. */
export function eitherSignal(own: AbortSignal, callers: AbortSignal | undefined): AbortSignal {
  return callers ? AbortSignal.any([own, callers]) : own;
}
