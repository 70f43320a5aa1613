package otlp

import (
	"io"
	"net/http"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/server"
)

// writeSuccess answers with an empty ExportLogsServiceResponse, which says that every record was taken.
func writeSuccess(w http.ResponseWriter, format *encoding) {
	w.Header().Set("Content-Type", format.contentType)
	w.WriteHeader(http.StatusOK)
	if format == jsonEncoding {
		_, _ = io.WriteString(w, "{}") // The records are stored whether or not the client hears it.
	}
}

// rpcStatus is google.rpc.Status.
type rpcStatus struct {
	Code    uint64 `json:"code"`
	Message string `json:"message"`
}

// rpcCodes has the google.rpc.Code for each HTTP status.
var rpcCodes = map[int]uint64{
	http.StatusBadRequest:            3,  // INVALID_ARGUMENT
	http.StatusUnsupportedMediaType:  3,  // INVALID_ARGUMENT
	http.StatusNotFound:              5,  // NOT_FOUND
	http.StatusForbidden:             7,  // PERMISSION_DENIED
	http.StatusRequestEntityTooLarge: 8,  // RESOURCE_EXHAUSTED
	http.StatusServiceUnavailable:    14, // UNAVAILABLE
	http.StatusUnauthorized:          16, // UNAUTHENTICATED
}

// writeError answers with a google.rpc.Status in the request's encoding.
//
// Clients retry only 429, 502, 503 and 504, and drop the records at any other status. So whatever is not the
// request's own fault, such as a failing disk or a slow upload, gets 503.
func writeError(w http.ResponseWriter, r *http.Request, err error) {
	httpStatus := server.Status(w, err)
	if rpcCodes[httpStatus] == 0 {
		httpStatus = http.StatusServiceUnavailable
		w.Header().Set("Retry-After", "1")
	}
	status := rpcStatus{Code: rpcCodes[httpStatus], Message: strings.ToValidUTF8(fault.From(err).Message, "\uFFFD")}
	if format, _ := encodingOf(r); format != protobufEncoding {
		server.WriteJSON(w, httpStatus, status)
		return
	}
	body := protowire.AppendTag(nil, 1, protowire.VarintType)
	body = protowire.AppendVarint(body, status.Code)
	body = protowire.AppendTag(body, 2, protowire.BytesType)
	body = protowire.AppendString(body, status.Message)
	w.Header().Set("Content-Type", protobufEncoding.contentType)
	w.WriteHeader(httpStatus)
	_, _ = w.Write(body) // The client has gone.
}
