-- datafusion#22641: a nested-loop join that spills misjudges which rows have no partner.
SET datafusion.execution.batch_size = 500;
SET datafusion.runtime.memory_limit = '20K';
SELECT count(*) FROM range(3000) a LEFT JOIN range(300) b ON a.value + b.value * 2 > 3590;
-- expect: 3009
