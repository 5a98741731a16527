package main

import (
	"bytes"
	"fmt"
	"log"

	"chproxy-dedup/protocol"
)

func ExampleReader_ReadHello() {
	packet := protocol.Hello{ClientName: "my-client", Revision: protocol.MaxRevision, Database: "shop", User: "checkout"}.Append(nil)

	hello, err := protocol.NewReader(bytes.NewReader(packet)).ReadHello()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(hello.ClientName, hello.User, hello.Database)
	// Output: my-client checkout shop
}
