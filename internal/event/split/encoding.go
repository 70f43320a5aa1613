package split

// MarkSize is the most bytes at the start of a body that Misencoded looks at.
const MarkSize = 10

// Misencoded gives advice if the body starts as compressed data or UTF-16 does.
func Misencoded(b []byte) string {
	switch {
	case startsWith(b, "\x1f\x8b"):
		return "the data is gzip: send it with Content-Encoding: gzip, or decompress it first"
	case startsWith(b, "\x28\xb5\x2f\xfd"):
		return "the data is zstd: send it with Content-Encoding: zstd, or decompress it first"
	case startsWith(b, "\xfd7zXZ\x00"):
		return "the data is xz: decompress it first"
	case len(b) >= MarkSize && startsWith(b, "BZh") && startsWith(b[4:], "1AY&SY"): // b[3] is the level.
		return "the data is bzip2: decompress it first"
	case startsWith(b, "PK\x03\x04"):
		return "the data is a zip archive, or a spreadsheet such as .xlsx: unpack it, or save it as CSV"
	case startsWith(b, "\xff\xfe"), startsWith(b, "\xfe\xff"), everyOtherByteIsZero(b):
		return "the text is UTF-16: save it as UTF-8, or convert it with iconv -f UTF-16 -t UTF-8"
	}
	return ""
}

func startsWith(b []byte, mark string) bool {
	return len(b) >= len(mark) && string(b[:len(mark)]) == mark
}

// everyOtherByteIsZero reports whether b starts as two ASCII characters in UTF-16 do.
func everyOtherByteIsZero(b []byte) bool {
	return len(b) >= 4 && (b[0] == 0) == (b[2] == 0) && (b[1] == 0) == (b[3] == 0) && (b[0] == 0) != (b[1] == 0)
}
