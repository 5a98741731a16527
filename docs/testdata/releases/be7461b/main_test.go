package main

func Example() {
	main()
	// Output: SELECT count() FROM orders FINAL
}
