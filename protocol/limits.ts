/** Files in one page of a manifest or plan, and rows in one page of a list. */
export const PAGE_FILES = 1000;

/** S3's limit on a key, so that every path can also be reached as one. */
export const MAX_PATH_BYTES = 1024;

/** The longest file name that the filesystems of workers accept. */
export const MAX_SEGMENT_BYTES = 255;

/** S3's limit on an object. */
export const MAX_FILE_BYTES = 5 * 2 ** 40;

/** Room for the chunk sums of the largest file, in base64. */
export const MAX_REQUEST_BYTES = 32 * 2 ** 20;

/** Blobs in one upload request. Each costs the service a few calls to the store. */
export const UPLOAD_BATCH_BLOBS = 100;

/** S3 honours a signed URL for a week at most. */
export const MAX_URL_LIFETIME_MS = 7 * 86_400_000;

/** Files, links and folders in one pack. */
export const MAX_PACK_ENTRIES = 500_000;
