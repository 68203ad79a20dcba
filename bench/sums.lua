-- A sysbench test: each request adds up a range of 500 to 9,500 rows.
sysbench.cmdline.options = {
    tables = {"Number of tables", 1},
    table_size = {"Rows in each", 10000},
}

function thread_init() connection = sysbench.sql.driver():connect() end

function event()
    local length = sysbench.rand.uniform(500, 9500)
    local first = sysbench.rand.uniform(1, sysbench.opt.table_size - length)
    connection:query(string.format("SELECT SUM(k) FROM sbtest%d WHERE id BETWEEN %d AND %d",
        sysbench.rand.uniform(1, sysbench.opt.tables), first, first + length - 1))
end
