-- A region of 64 tables, the most that is reordered. They are tiny, so the time is that of planning.
CREATE TABLE t AS SELECT value AS k, value * 7 % 300 AS next FROM range(300);

SELECT count(*), sum(t63.next) FROM t t0
  JOIN t t1 ON t0.next = t1.k JOIN t t2 ON t0.next = t2.k JOIN t t3 ON t1.next = t3.k
  JOIN t t4 ON t1.next = t4.k JOIN t t5 ON t2.next = t5.k JOIN t t6 ON t2.next = t6.k
  JOIN t t7 ON t3.next = t7.k JOIN t t8 ON t3.next = t8.k JOIN t t9 ON t4.next = t9.k
  JOIN t t10 ON t4.next = t10.k JOIN t t11 ON t5.next = t11.k JOIN t t12 ON t5.next = t12.k
  JOIN t t13 ON t6.next = t13.k JOIN t t14 ON t6.next = t14.k JOIN t t15 ON t7.next = t15.k
  JOIN t t16 ON t7.next = t16.k JOIN t t17 ON t8.next = t17.k JOIN t t18 ON t8.next = t18.k
  JOIN t t19 ON t9.next = t19.k JOIN t t20 ON t9.next = t20.k JOIN t t21 ON t10.next = t21.k
  JOIN t t22 ON t10.next = t22.k JOIN t t23 ON t11.next = t23.k JOIN t t24 ON t11.next = t24.k
  JOIN t t25 ON t12.next = t25.k JOIN t t26 ON t12.next = t26.k JOIN t t27 ON t13.next = t27.k
  JOIN t t28 ON t13.next = t28.k JOIN t t29 ON t14.next = t29.k JOIN t t30 ON t14.next = t30.k
  JOIN t t31 ON t15.next = t31.k JOIN t t32 ON t15.next = t32.k JOIN t t33 ON t16.next = t33.k
  JOIN t t34 ON t16.next = t34.k JOIN t t35 ON t17.next = t35.k JOIN t t36 ON t17.next = t36.k
  JOIN t t37 ON t18.next = t37.k JOIN t t38 ON t18.next = t38.k JOIN t t39 ON t19.next = t39.k
  JOIN t t40 ON t19.next = t40.k JOIN t t41 ON t20.next = t41.k JOIN t t42 ON t20.next = t42.k
  JOIN t t43 ON t21.next = t43.k JOIN t t44 ON t21.next = t44.k JOIN t t45 ON t22.next = t45.k
  JOIN t t46 ON t22.next = t46.k JOIN t t47 ON t23.next = t47.k JOIN t t48 ON t23.next = t48.k
  JOIN t t49 ON t24.next = t49.k JOIN t t50 ON t24.next = t50.k JOIN t t51 ON t25.next = t51.k
  JOIN t t52 ON t25.next = t52.k JOIN t t53 ON t26.next = t53.k JOIN t t54 ON t26.next = t54.k
  JOIN t t55 ON t27.next = t55.k JOIN t t56 ON t27.next = t56.k JOIN t t57 ON t28.next = t57.k
  JOIN t t58 ON t28.next = t58.k JOIN t t59 ON t29.next = t59.k JOIN t t60 ON t29.next = t60.k
  JOIN t t61 ON t30.next = t61.k JOIN t t62 ON t30.next = t62.k JOIN t t63 ON t31.next = t63.k;
