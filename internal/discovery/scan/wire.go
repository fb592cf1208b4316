package scan

import (
	"bytes"
	"compress/gzip"
	"crypto/ecdh"
	"crypto/hpke"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/petiole/petiole/pkg/api"
)

const (
	maxPlainBytes = 4 << 20
	// maxPackedBytes keeps an AgentStatus within etcd's limit, beside the largest report and question.
	maxPackedBytes = 256 << 10
	purpose        = "akri.sh/scan"
)

var errTooLarge = fmt.Errorf("the answer is over %d MiB, or %d KiB compressed; ask for fewer devices", maxPlainBytes>>20, maxPackedBytes>>10)

func keys() hpke.KEM { return hpke.DHKEM(ecdh.P256()) }

// Asker holds the only key that opens the answer to its Request.
type Asker struct {
	Request api.ScanRequest
	key     hpke.PrivateKey
}

// NewAsker is for one request.
func NewAsker(question Question) (*Asker, error) {
	encoded, err := json.Marshal(question)
	if err != nil {
		return nil, err
	}
	if len(encoded) > api.MaxQuestionBytes {
		return nil, fmt.Errorf("the question has %d bytes, and a node takes up to %d; try fewer Configurations at once", len(encoded), api.MaxQuestionBytes)
	}
	key, err := keys().GenerateKey()
	if err != nil {
		return nil, err
	}
	return &Asker{key: key, Request: api.ScanRequest{Key: base64.StdEncoding.EncodeToString(key.PublicKey().Bytes()), Question: string(encoded)}}, nil
}

// Open returns the Answer, or its Error.
func (a *Asker) Open(reply *api.ScanReply) (answer Answer, err error) {
	packed, err := hpke.Open(a.key, hpke.HKDFSHA256(), hpke.AES128GCM(), []byte(purpose), reply.Answer)
	if err == nil {
		answer, err = unpack(packed)
	}
	switch {
	case err != nil:
		return Answer{}, fmt.Errorf("the answer cannot be read: %w", err)
	case answer.Error != "":
		return Answer{}, errors.New(answer.Error)
	}
	return answer, nil
}

// Reply calls respond with the request's question, if that and the key can be used, and encrypts what it returns.
func Reply(request api.ScanRequest, respond func(Question) (Answer, error)) *api.ScanReply {
	reply := &api.ScanReply{Key: request.Key}
	raw, _ := base64.StdEncoding.DecodeString(request.Key) // What is not base64 is no key either.
	key, err := keys().NewPublicKey(raw)
	if err != nil {
		return reply
	}
	var answer Answer
	var packed []byte
	question, err := readQuestion(request.Question)
	if err == nil {
		answer, err = respond(question)
	}
	if err == nil {
		packed, err = pack(answer)
	}
	if err != nil {
		packed, _ = pack(Answer{Error: err.Error()}) // No message is longer than its question.
	}
	reply.Answer, _ = hpke.Seal(key, hpke.HKDFSHA256(), hpke.AES128GCM(), []byte(purpose), packed) // It fails only for a bad key.
	return reply
}

func readQuestion(encoded string) (question Question, err error) {
	if len(encoded) > api.MaxQuestionBytes {
		return question, fmt.Errorf("the question has %d bytes; the limit is %d", len(encoded), api.MaxQuestionBytes)
	}
	decoder := json.NewDecoder(strings.NewReader(encoded))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&question); err != nil {
		return question, fmt.Errorf("the agent cannot read the question, and may be older than the plugin: %w", err)
	}
	return question, nil
}

func pack(answer Answer) ([]byte, error) {
	plain, err := json.Marshal(answer)
	if err != nil {
		return nil, err
	}
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, err = writer.Write(plain)
	if err := errors.Join(err, writer.Close()); err != nil {
		return nil, err
	}
	if len(plain) > maxPlainBytes || packed.Len() > maxPackedBytes {
		return nil, errTooLarge
	}
	return packed.Bytes(), nil
}

func unpack(packed []byte) (answer Answer, err error) {
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return answer, err
	}
	err = json.NewDecoder(io.LimitReader(reader, maxPlainBytes)).Decode(&answer)
	return answer, err
}
