package rest

import (
	"encoding/json"
	"strconv"
	"time"
)

// Text is a value that an API gives as a string or as a number. A detail of
// someone else's machine must not be able to fail a whole listing.
type Text string

// UnmarshalJSON implements json.Unmarshaler.
func (t *Text) UnmarshalJSON(data []byte) error {
	var number json.Number
	if json.Unmarshal(data, &number) == nil {
		*t = Text(number)
	} else {
		*t = Text(text(data))
	}
	return nil
}

// Int is 0 if the value is not a whole number.
func (t Text) Int() int {
	n, _ := strconv.Atoi(string(t))
	return n
}

// Time is zero if the value is not in the form of RFC 3339.
func (t Text) Time() time.Time {
	at, _ := time.Parse(time.RFC3339, string(t))
	return at
}
