package sqltext

import "strings"

// number reads what starts with a digit, which may be a name such as 7d.
func (l *lexer) number() TokenKind {
	start := l.pos
	if l.previousSymbol() == '.' {
		l.digits(digit) // t.1.2 is two tuple elements, not t . 1.2
	} else {
		l.numeral()
	}
	if !is(l.peek(0), wordByte) {
		return Number
	}
	l.skip(wordByte)
	if strings.ContainsAny(l.sql[start:l.pos], ".+-") {
		return Invalid
	}
	return Word
}

func (l *lexer) numeral() {
	digits, exponentMark := digit, byte('e')
	if l.peek(0) == '0' {
		switch base := l.peek(1) | 0x20; {
		case base == 'x' && is(l.peek(2), hexDigit):
			digits, exponentMark = hexDigit, 'p'
			l.pos += 2
		case base == 'b' && is(l.peek(2), binaryDigit):
			l.pos += 2
		}
	}
	l.digits(digits)
	if l.peek(0) == '.' {
		l.pos++
		l.digits(digits)
	}
	l.exponent(exponentMark)
}

// digits skips a run of digits, with single underscores between them.
func (l *lexer) digits(class byteClass) {
	for is(l.peek(0), class) {
		l.skip(class)
		if l.peek(0) == '_' && is(l.peek(1), class) {
			l.pos++
		}
	}
}

// exponent needs no digits, but takes neither mark nor sign from the text's last byte.
func (l *lexer) exponent(mark byte) {
	if l.pos+1 >= len(l.sql) || l.peek(0)|0x20 != mark {
		return
	}
	l.pos++
	if sign := l.peek(0); (sign == '+' || sign == '-') && l.pos+1 < len(l.sql) {
		l.pos++
	}
	l.digits(digit)
}

// dot reads a qualifier, a tuple access or a number such as .5.
func (l *lexer) dot() TokenKind {
	kind, symbol := l.previous.Kind, l.previousSymbol()
	afterOperand := kind == Word || kind == QuotedName || kind == Number || symbol == ')' || symbol == ']'
	if l.pos > 0 && (afterOperand || !is(l.peek(1), digit)) {
		return l.take(1, Symbol)
	}
	l.pos++
	l.digits(digit)
	l.exponent('e')
	return Number
}

func (l *lexer) previousSymbol() byte {
	if l.previous.Kind != Symbol {
		return 0
	}
	return l.sql[l.previous.Start]
}
