package policy

import (
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"chproxy-dedup/internal/tools/spelling"
)

// suggest returns "; did you mean …?" for the nearest name, or nothing if none is near.
func suggest(wrong string, names []string) string {
	nearest := spelling.Nearest(wrong, names)
	if nearest == "" {
		return ""
	}
	return fmt.Sprintf("; did you mean %q?", nearest)
}

// oneOf returns a parser of the given words, in any case.
func oneOf[T ~string](words ...T) func(string) (T, error) {
	return func(text string) (T, error) {
		if word := T(strings.ToLower(strings.TrimSpace(text))); slices.Contains(words, word) {
			return word, nil
		}
		names := make([]string, len(words))
		for i, word := range words {
			names[i] = string(word)
		}
		return "", fmt.Errorf("%q is not one of %s%s", text, strings.Join(names, ", "), suggest(text, names))
	}
}

func parseText(text string) (string, error) { return text, nil }

// parseName refuses what would look right in the file and then match nothing.
func parseName(text string) (string, error) {
	switch {
	case text == "":
		return "", errors.New("the name is empty")
	case strings.TrimSpace(text) != text || strings.ContainsFunc(text, isInvisible):
		return "", fmt.Errorf("%+q has a space at one end or an invisible character; remove it", text)
	case strings.Trim(text, "`\"'“”‘’") != text:
		return "", fmt.Errorf("the quotes in %s would count as part of the name; remove them", text)
	}
	return text, nil
}

func isInvisible(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Cf) }

func parseGlob(text string) (glob, error) {
	_, err := parseName(text)
	return newGlob(text), err
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, fmt.Errorf("%q is not true or false%s", text, suggest(text, []string{"true", "false"}))
}

func isNumber(text string) bool {
	_, err := strconv.ParseUint(text, 10, 64)
	return err == nil
}

// atLeast returns a parser of whole numbers.
func atLeast(least int) func(string) (int, error) {
	return func(text string) (int, error) {
		n, err := strconv.Atoi(strings.ReplaceAll(text, "_", ""))
		if err != nil || n < least {
			return 0, fmt.Errorf("%q is not a whole number of at least %d", text, least)
		}
		return n, nil
	}
}

func parseDuration(text string) (time.Duration, error) {
	duration, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(text, " ", "")))
	// Elsewhere a capital M is a month.
	if err != nil || duration < 0 || strings.HasSuffix(text, "M") {
		return 0, fmt.Errorf("%q is not a duration; give a number and a unit, as in 500ms, 30s, 5m or 1h", text)
	}
	return duration, nil
}

func parseTimeout(text string) (time.Duration, error) {
	duration, err := parseDuration(text)
	if err == nil && duration < time.Millisecond {
		return 0, fmt.Errorf("%q is shorter than 1ms", text)
	}
	return duration, err
}

var (
	sizeForm  = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?([a-z]*)$`)
	sizeUnits = map[string]float64{
		"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12,
		"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40,
	}
)

func parseSize(text string) (int64, error) {
	if parts := sizeForm.FindStringSubmatch(strings.ToLower(strings.ReplaceAll(text, "_", ""))); parts != nil {
		number, _ := strconv.ParseFloat(parts[1], 64)
		if size := number * sizeUnits[parts[2]]; size >= 1 && size < math.MaxInt64/2 {
			return int64(size), nil
		}
	}
	return 0, fmt.Errorf("%q is not a size above 0, such as 4096, 64MB or 64MiB", text)
}

// parsePercent needs the sign, without which 1 could mean all.
func parsePercent(text string) (float64, error) {
	number, hasSign := strings.CutSuffix(text, "%")
	if percent, err := strconv.ParseFloat(strings.TrimSpace(number), 64); err == nil && percent >= 0 && percent <= 100 && (hasSign || percent == 0) {
		return percent / 100, nil
	}
	return 0, fmt.Errorf("%q is not a share from 0%% to 100%%, such as 1%%", text)
}

// parseQuorum gives the empty string for 0 and 1, which ask for no quorum.
func parseQuorum(text string) (string, error) {
	if strings.EqualFold(text, "auto") {
		return "auto", nil
	}
	replicas, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		return "", fmt.Errorf("%q is not a number of replicas, or auto for a majority", text)
	}
	if replicas < 2 {
		return "", nil
	}
	return strconv.FormatUint(replicas, 10), nil
}

// parseNetwork reads a CIDR range or one address. IPv4 is never left in its IPv6 form.
func parseNetwork(text string) (netip.Prefix, error) {
	network, err := netip.ParsePrefix(text)
	if address, addressErr := netip.ParseAddr(text); addressErr == nil {
		network, err = address.Prefix(address.BitLen())
	}
	if err != nil {
		return network, fmt.Errorf("%q is not an IP address or a range such as 10.1.0.0/16", text)
	}
	const mappedBits = 96
	if network.Addr().Is4In6() && network.Bits() >= mappedBits {
		network = netip.PrefixFrom(network.Addr().Unmap(), network.Bits()-mappedBits)
	}
	return network.Masked(), nil
}

func splitAddress(address string) (host string, port uint64, err error) {
	host, digits, err := net.SplitHostPort(address)
	if err == nil {
		port, err = strconv.ParseUint(digits, 10, 16)
	}
	if err != nil || strings.ContainsAny(host, "/@ ") {
		return "", 0, errors.New("the address must be HOST:PORT with no scheme or login, such as 127.0.0.1:9000 or \"[::1]:9000\"")
	}
	return host, port, checkHost(host)
}

var hostName = regexp.MustCompile(`^[\w.-]*$`)

func checkHost(host string) error {
	if _, err := netip.ParseAddr(host); err == nil || hostName.MatchString(host) {
		return nil
	}
	if strings.ContainsAny(host, "${%<") {
		return fmt.Errorf("%q is not a host name or an IP address; the proxy expands no variables, so fill it in before the file is loaded", host)
	}
	return fmt.Errorf("%q is not a host name or an IP address", host)
}

func checkListenAddress(address string) error {
	_, _, err := splitAddress(address)
	return err
}

func checkUpstreamAddress(address string) error {
	host, port, err := splitAddress(address)
	if err == nil && (host == "" || port == 0) {
		return fmt.Errorf("%q needs both a host and a port, such as 127.0.0.1:9000", address)
	}
	return err
}

// checkUpstreamURL never repeats the URL, which may hold a password.
func checkUpstreamURL(text string) error {
	parsed, err := url.Parse(text)
	if err != nil || parsed.Scheme != "http" && parsed.Scheme != "https" || parsed.Hostname() == "" {
		return errors.New("the URL must start with http:// or https://, such as http://127.0.0.1:8123")
	}
	if parsed.User != nil || parsed.RawQuery != "" || parsed.Fragment != "" {
		return errors.New("the URL must hold no login or parameters: each client sends its own")
	}
	return checkHost(parsed.Hostname())
}

// checked turns a check into a parser.
func checked(check func(string) error) func(string) (string, error) {
	return func(text string) (string, error) { return text, check(text) }
}

var variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

func checkVariableName(name string) error {
	if !variableName.MatchString(name) {
		return errors.New("give the name of an environment variable, such as CATALOG_PASSWORD, not a password or $NAME")
	}
	return nil
}
