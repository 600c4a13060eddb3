/** Where bytes come from, nearest first. Each looks the same in every chart. */
export const SOURCES = {
  disk: { label: "Disk", paint: "paint-4" },
  network: { label: "Network", paint: "paint-1" },
  global: { label: "Global", paint: "paint-2" },
  external: { label: "External", paint: "paint-3" },
};

export const SOURCE_NAMES = Object.keys(SOURCES) as (keyof typeof SOURCES)[];
