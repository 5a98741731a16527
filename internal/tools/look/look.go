// Package look holds the style sheet that the status page and compare's report share.
package look

import (
	_ "embed"
	"html/template"
)

//go:embed pages.css
var styles string

// Styles returns the content of a page's style element.
func Styles() template.CSS { return template.CSS(styles) }
