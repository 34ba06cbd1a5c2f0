package vet

import (
	"go/ast"
	"go/token"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/tools/go/analysis"
)

var (
	generatedComment = regexp.MustCompile(`^// Code generated .* DO NOT EDIT\.$`)
	testFolder       = regexp.MustCompile(`/(tests?|testing|testonly|testutils?|testhelpers?|mocks?)(/|$)`)
	ignoreComment    = regexp.MustCompile(`(?i)(//|/\*)[\s\p{Zs}]*lastcall[\s\p{Zs}:-]+ignore\b`)
)

// checkedFiles leaves out tests, their helpers and generated files.
func checkedFiles(pass *analysis.Pass) []*ast.File {
	if m := pass.Module; m != nil && m.Path != "" && testFolder.MatchString(strings.TrimPrefix(pass.Pkg.Path(), m.Path)) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(pass.Files), func(f *ast.File) bool {
		helper := slices.ContainsFunc(f.Imports, func(i *ast.ImportSpec) bool { return i.Path.Value == `"testing"` })
		return helper || strings.HasSuffix(pass.Fset.File(f.Pos()).Name(), "_test.go") || isGenerated(f)
	})
}

// isGenerated is ast.IsGenerated, but for the mark that cgo puts on its copy of a hand-written file.
func isGenerated(f *ast.File) bool {
	for _, group := range f.Comments {
		for _, c := range group.List {
			if c.Pos() < f.Package && generatedComment.MatchString(c.Text) && !strings.Contains(c.Text, "cmd/cgo") {
				return true
			}
		}
	}
	return false
}

type line struct {
	file   string
	number int
}

func lineOf(fset *token.FileSet, pos token.Pos) line {
	at := fset.Position(pos)
	return line{at.Filename, at.Line}
}

// silencedLines returns the lines that a lastcall:ignore comment covers: its own if that has code,
// and otherwise the one after its block of comments.
func silencedLines(fset *token.FileSet, files []*ast.File) map[line]bool {
	silenced := map[line]bool{}
	for _, f := range files {
		for _, group := range f.Comments {
			for _, c := range group.List {
				if !ignoreComment.MatchString(c.Text) {
					continue
				}
				at := lineOf(fset, c.Pos())
				if !hasCode(fset, f, at) {
					at = lineOf(fset, group.End())
					at.number++
				}
				silenced[at] = true
			}
		}
	}
	return silenced
}

func hasCode(fset *token.FileSet, f *ast.File, at line) bool {
	for n := range ast.Preorder(f) {
		switch n.(type) {
		case *ast.Comment, *ast.CommentGroup:
		default:
			if lineOf(fset, n.Pos()) == at || lineOf(fset, n.End()) == at {
				return true
			}
		}
	}
	return false
}
