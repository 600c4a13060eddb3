/** A checksum of the S3 API. Its value is in base64, and ends in `-PARTS` if it is a sum of the parts' own sums. */
export interface S3Checksum {
  algorithm: string;
  value: string;
}

/** The checksum that a client asks for when it begins to send a file in parts. */
export interface WantedChecksum {
  algorithm: string;
  type: "COMPOSITE" | "FULL_OBJECT";
}
