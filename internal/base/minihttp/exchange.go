package minihttp

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/textproto"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// maxOverhead bounds an answer's headers, and the lines between its chunks.
const maxOverhead = 1 << 20

var (
	errNoAnswer = errors.New("the server did not answer")
	errNotHTTP  = errors.New("the answer is not valid HTTP")
)

// connection leads to one server.
type connection struct {
	net.Conn
	answers *bufio.Reader
	// allowance is how many more bytes the current answer may have.
	allowance int64
	// proxy is set if it is the other end, and passes plain requests on.
	proxy *url.URL

	// origin and expiry are set while the connection is idle.
	origin string
	expiry *time.Timer
}

func (c *connection) close() { _ = c.Conn.Close() }

func (c *connection) Read(p []byte) (int, error) {
	if c.allowance <= 0 {
		return 0, errors.New("the answer's headers are too long")
	}
	_ = c.SetReadDeadline(time.Now().Add(stallTimeout))
	n, err := c.Conn.Read(p)
	c.allowance -= int64(n)
	return n, err
}

// exchange sends a request and reads its answer. It reports whether the connection can carry another.
func (c *connection) exchange(req Request, target *url.URL, maxBody int64) (res Response, reusable bool, err error) {
	message, err := c.encode(req, target)
	if err != nil {
		return res, false, err
	}
	c.allowance = 2*maxBody + maxOverhead
	_ = c.SetWriteDeadline(time.Now().Add(stallTimeout))
	// A server may refuse a body before it has all of it, and its answer then says more than the failed write.
	_, unsent := c.Write(message)
	if _, err := c.answers.Peek(1); err != nil {
		return res, false, fmt.Errorf("%w: %w", errNoAnswer, cmp.Or(unsent, err))
	}
	res, header, err := readHead(c.answers)
	if err != nil {
		return res, false, err
	}
	res.location = header.Get("Location")
	if req.Method == "HEAD" || res.Code == 204 || res.Code == 304 {
		reusable = true
	} else if res.Body, reusable, err = readBody(c.answers, header, maxBody); err != nil {
		return res, false, fmt.Errorf("reading the answer: %w", err)
	}
	return res, reusable && unsent == nil && !strings.EqualFold(header.Get("Connection"), "close"), nil
}

func (c *connection) encode(req Request, target *url.URL) ([]byte, error) {
	header := textproto.MIMEHeader{"Host": {target.Host}, "User-Agent": {"aloft"}}
	path := strings.ReplaceAll(target.RequestURI(), " ", "%20")
	if c.proxy != nil {
		path = "http://" + target.Host + path
		authorise(header, "Proxy-Authorization", c.proxy.User)
	}
	authorise(header, "Authorization", target.User)
	for name, value := range req.Headers {
		header.Set(name, value)
	}
	method := cmp.Or(req.Method, "GET")
	if len(req.Body) > 0 || method != "GET" && method != "HEAD" {
		header.Set("Content-Length", strconv.Itoa(len(req.Body)))
	}
	head, err := encodeHead(method, path, header)
	return append(head, req.Body...), err
}

func authorise(header textproto.MIMEHeader, name string, user *url.Userinfo) {
	if user != nil {
		password, _ := user.Password()
		header.Set(name, "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
}

func encodeHead(method, path string, header textproto.MIMEHeader) ([]byte, error) {
	isControl := func(r rune) bool { return r < ' ' && r != '\t' || r == 0x7f }
	isToken := func(word string) bool {
		return word != "" && !strings.ContainsFunc(word, func(r rune) bool { return r <= ' ' || r >= 0x7f || r == ':' })
	}
	if !isToken(method) {
		return nil, fmt.Errorf("%q is not an HTTP method", method)
	}
	head := fmt.Appendf(nil, "%s %s HTTP/1.1\r\n", method, path)
	for name, values := range header {
		if !isToken(name) || strings.ContainsFunc(values[0], isControl) {
			return nil, fmt.Errorf("the header %q has a character that HTTP does not allow", name)
		}
		head = fmt.Appendf(head, "%s: %s\r\n", name, values[0])
	}
	return append(head, "\r\n"...), nil
}

// readHead reads up to the body, past any interim answers.
func readHead(answers *bufio.Reader) (res Response, header textproto.MIMEHeader, err error) {
	lines := textproto.NewReader(answers)
	for res.Code < 200 {
		line, err := lines.ReadLine()
		if err != nil {
			return res, nil, fmt.Errorf("reading the answer: %w", err)
		}
		version, status, _ := strings.Cut(line, " ")
		code, _, _ := strings.Cut(status, " ")
		res.Status = status
		if res.Code, err = strconv.Atoi(code); err != nil || res.Code < 100 || !strings.HasPrefix(version, "HTTP/1.") {
			return res, nil, errNotHTTP
		}
		if header, err = lines.ReadMIMEHeader(); err != nil {
			return res, nil, fmt.Errorf("reading the answer's headers: %w", err)
		}
	}
	return res, header, nil
}

// readBody reports whether it stopped where the next answer would begin. A body that is cut short is an error.
func readBody(answers *bufio.Reader, header textproto.MIMEHeader, limit int64) (body []byte, whole bool, err error) {
	var read bytes.Buffer
	take := func(size int64) (whole bool, err error) {
		room := limit - int64(read.Len())
		if _, err = io.CopyN(&read, answers, min(size, room)); errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		return size <= room, err
	}
	switch coding, length := header.Get("Transfer-Encoding"), header.Get("Content-Length"); {
	case strings.EqualFold(coding, "chunked"):
		whole, err = readChunks(textproto.NewReader(answers), take)
	case coding != "":
		err = errNotHTTP
	case length != "":
		size, bad := strconv.ParseUint(length, 10, 63)
		if bad != nil {
			return nil, false, errNotHTTP
		}
		whole, err = take(int64(size))
	default:
		_, err = io.Copy(&read, io.LimitReader(answers, limit))
	}
	return read.Bytes(), whole, err
}

func readChunks(lines *textproto.Reader, take func(size int64) (whole bool, err error)) (whole bool, err error) {
	for {
		line, err := lines.ReadLine()
		if err != nil {
			return false, err
		}
		digits, _, _ := strings.Cut(line, ";")
		size, err := strconv.ParseUint(strings.TrimSpace(digits), 16, 63)
		if err != nil {
			return false, errNotHTTP
		} else if size == 0 {
			_, err := lines.ReadMIMEHeader() // trailers
			return true, err
		}
		if whole, err := take(int64(size)); !whole || err != nil {
			return false, err
		}
		if rest, err := lines.ReadLine(); err != nil || rest != "" {
			return false, cmp.Or(err, errNotHTTP)
		}
	}
}
