package main

import (
	"testing"

	"github.com/lastcall/lastcall/internal/testing/contract"
)

func TestTheContract(t *testing.T) { contract.HTTP(app, "{id}").Run(t, contract.Transports...) }
