apiVersion: v2
name: lastcall-example
description: The lastcall example service, set up to lose no request in a deploy
type: application
version: 0.1.0
appVersion: "0.1.0"
