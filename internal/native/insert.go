package native

// insert relays an INSERT as it comes.
func (c *client) insert(req *request) error {
	_, err := c.forward(req, c.conn)
	return c.fail(req, err)
}
