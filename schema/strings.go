package schema

import "encoding/json"

// Strings is a value that users write either as one string or as a list of them.
type Strings []string

// First returns the first string, or "" if there is none.
func (s Strings) First() string {
	if len(s) == 0 {
		return ""
	}
	return s[0]
}

// MarshalJSON writes a single string without brackets.
func (s Strings) MarshalJSON() ([]byte, error) {
	if len(s) == 1 {
		return json.Marshal(s[0])
	}
	return json.Marshal([]string(s))
}

// UnmarshalJSON reads a string or an array of strings.
func (s *Strings) UnmarshalJSON(data []byte) error {
	if data[0] != '"' {
		return json.Unmarshal(data, (*[]string)(s))
	}
	*s = Strings{""}
	return json.Unmarshal(data, &(*s)[0])
}
