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

/** A blob that may be sent through the service. Up to here, the requests of a multipart upload cost more than its bytes. */
export const MAX_SMALL_BLOB_BYTES = 256 * 1024;

/** A request that brings such blobs, in base64. Proxies let this much through by default. */
export const MAX_BLOBS_REQUEST_BYTES = 2 ** 20;

/** The new bytes in a patch: a usual part. A larger part that has more goes straight to the store. */
export const MAX_PATCH_BYTES = 8 * 2 ** 20;

/** The stored ranges in a patch. Each is a call to the store, of which the edge runtime allows a request 1,000. */
export const MAX_PATCH_SEGMENTS = 512;

/** Ranges whose sums one request asks for. Each may cost the service the reading of a block. */
export const MAX_SUMMED_RANGES = 256;

/** S3 honours a signed URL for a week at most. */
export const MAX_URL_LIFETIME_MS = 7 * 86_400_000;

/** Files, links and folders in one pack. */
export const MAX_PACK_ENTRIES = 500_000;

/** The longest target that Linux lets a symbolic link have. */
export const MAX_LINK_BYTES = 4095;

/** Files in a version, and in a release. A commit and a deploy each hold the whole list in memory. */
export const MAX_VERSION_FILES = 250_000;

/** The request line and headers together: room for the longest prefix and cursor, escaped, in one query. */
export const MAX_REQUEST_HEADER_BYTES = 64 * 1024;

/** The status line and headers of a store's reply. */
export const MAX_REPLY_HEADER_BYTES = 64 * 1024;

/** A reply that is read whole. The largest is a page of a plan, with 11 MB of sums for each TB. */
export const MAX_REPLY_BYTES = 256 * 2 ** 20;

/** Tensors named one by one in a resolve. The largest mixtures of experts have about as many. */
export const MAX_TENSOR_NAMES = 100_000;

/** Values in a request's JSON. Once parsed, a value costs up to a hundred times its bytes, so bytes alone are no bound. */
export const MAX_REQUEST_VALUES = 120_000;

/** A body on the Hub's routes or Runpod's, which holds a page of paths at most. */
export const MAX_SMALL_REQUEST_BYTES = 2 ** 20;

/** Room for 10,000 parts with their checksums, or 1,000 of the longest keys. */
export const MAX_XML_BYTES = 2 * 2 ** 20;

/** S3's limit on one PUT, and on a part. */
export const MAX_PUT_BYTES = 5 * 2 ** 30;

/** What Cloudflare lets through on its smaller plans. */
export const MAX_EDGE_PUT_BYTES = 100e6;

/** S3's limit on an object's user metadata. */
export const MAX_METADATA_BYTES = 2048;

/** User metadata with the object's other headers. Every GET repeats them, and Node's clients refuse a reply with twice as much. */
export const MAX_OBJECT_HEADER_BYTES = 8 * 1024;

/** The header of weights that the edge runtime can parse. Those of the largest models' shards are a tenth of it. */
export const MAX_INDEXED_HEADER_BYTES = 16 * 2 ** 20;

/** Of a name or a label's key. Two of them make a model's name, which must fit in a URL beside a path. */
export const MAX_NAME_LENGTH = 128;

/** Any other text in a request. A cursor that holds the longest path fits. */
export const MAX_TEXT_LENGTH = 2048;

/** Labels on a version. Every page of versions carries them all. */
export const MAX_LABELS = 100;

/** Globs, mounted models or granted places in one list. Each is tried on every file or request. */
export const MAX_LIST_LENGTH = 100;

/** The time to match a glob grows with its length times the path's. */
export const MAX_GLOB_LENGTH = 256;

/** What the braces in a list of globs may spell out. Each further pair would multiply it. */
export const MAX_GLOB_ALTERNATIVES = 1000;

/** Regions of one endpoint: several times the data centers of any provider. */
export const MAX_ENDPOINT_REGIONS = 200;

/** The archive of one compile cache. Those of the largest models are a few hundred MB, and a worker waits for it. */
export const MAX_COMPILE_CACHE_BYTES = 2 ** 30;

/** Compile caches of one release: one for each mix of device, processor, driver and libraries in a varied fleet. */
export const MAX_COMPILE_CACHES = 32;

/** A report of a pull. It is read before its key is checked, and a true one is a tenth of this. */
export const MAX_REPORT_BYTES = 4096;

/** The limit of the safetensors format, and far above the largest GGUF vocabulary. */
export const MAX_HEADER_BYTES = 100_000_000;

/** Values in a safetensors header or an index of shards. A tensor takes about nine, so this is some 270,000 in one file. */
export const MAX_HEADER_VALUES = 2_500_000;

/** Of one account. Every change that makes an event reads them all. */
export const MAX_WEBHOOKS = 20;

/** A follower that is turned away stays away this long, and up to as long again. A new connection costs more than a held one. */
export const FOLLOWER_AWAY_MS = 10_000;
