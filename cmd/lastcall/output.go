package main

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"
	"unicode"

	"github.com/fatih/color"
	"github.com/spf13/cobra"
)

// These are plain under NO_COLOR and in a pipe.
var (
	good  = color.New(color.FgGreen)
	warn  = color.New(color.FgYellow)
	bad   = color.New(color.FgRed, color.Bold)
	faint = color.New(color.Faint)
)

// show prints v: as JSON with --json, and otherwise as text writes it.
func show[T any](cmd *cobra.Command, v T, text func(*bytes.Buffer, T)) error {
	if asJSON, _ := cmd.Flags().GetBool("json"); asJSON {
		enc := json.NewEncoder(cmd.OutOrStdout())
		enc.SetIndent("", "  ")
		enc.SetEscapeHTML(false)
		return enc.Encode(v)
	}
	var b bytes.Buffer
	text(&b, v)
	_, err := b.WriteTo(cmd.OutOrStdout())
	return err
}

// plain quotes text that could otherwise break a line or steer the terminal.
func plain(s string) string {
	if strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsGraphic(r) }) {
		return strconv.QuoteToGraphic(s)
	}
	return s
}
